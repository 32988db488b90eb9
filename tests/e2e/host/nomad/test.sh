# Start the agent, then run each line of input beside it and answer with that line's status.
# When the input ends, so does the namespace, with everything in it.
nomad agent -config agent.hcl -plugin-dir "$PWD/plugins" </dev/null >agent.log 2>&1 &
agent=$!
while read -r call; do
    eval "$call" </dev/null >call.out 2>&1
    echo $?
done
