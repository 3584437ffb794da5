# Completes a spec, and leaves flags and files to the next function.
_probeaddr() {
    local program=${1/#\~\//$HOME/}
    local before=${COMP_LINE:0:COMP_POINT} after=${COMP_LINE:COMP_POINT}

    # The candidates are quoted already. compgen would expand them, so it must not see them.
    mapfile -t COMPREPLY < <("$program" --complete bash "$before" "$after" "$2" </dev/null 2>/dev/null)
    [[ ${#COMPREPLY[@]} -gt 0 ]] || _probeaddr_flags "$@"
}
