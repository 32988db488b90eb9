from fpgaplugin.kubectl.commands import main

main()
