# Completes a spec, and leaves flags and files to the next function.
_probeaddr() {
    local program=${${(Q)words[1]}/#\~\//$HOME/}
    local before="${words[1,CURRENT-1]} ${compstate[quote]}$PREFIX"
    local after="${compstate[quote]} ${words[CURRENT+1,-1]}"
    local -a specs

    specs=(${(f)"$("$program" --complete zsh "$before" "$after" </dev/null 2>/dev/null)"})
    (( $#specs )) && compadd -a specs && return
    _probeaddr_flags "$@"
}
