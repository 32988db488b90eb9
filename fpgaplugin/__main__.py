from fpgaplugin.cli import main

main()
