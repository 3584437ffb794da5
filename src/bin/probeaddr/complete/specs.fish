# Completes a spec. fish does not show what follows the cursor.
function __probeaddr_specs
    set -l program (commandline --current-process --tokenize)[1]
    set -l before (commandline --current-process --cut-at-cursor)

    set program (string replace --regex -- '^~/' "$HOME/" $program)
    command --query $program; or return
    command $program --complete fish "$before" "" </dev/null 2>/dev/null
end

complete -c probeaddr -a '(__probeaddr_specs)'
complete -c probeaddr -l until -x -a '(__probeaddr_specs)'
