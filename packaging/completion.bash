# Completion for ckd, ck-tune and ckd-compile. Their options come from --help.

_ckd_words() {
    local program=$1 current=$2 previous=$3
    case $previous in
    --device) echo hip cuda host ;;
    --policy) echo wait background never ;;
    --pass) echo all fwd bwd_data bwd_weight bn_train bn_infer bn_bwd ;;
    --layout | --in_layout | --fil_layout | --out_layout) echo NHWC NCHW NDHWC NCDHW ;;
    --target) echo gfx908 gfx90a gfx942 gfx950 gfx1100 gfx1201 sm_80 sm_90 ;;
    db) echo list export import prune check compile ;;
    *)
        if [[ $current == -* ]]; then
            "$program" --help 2>&1 | grep -oE -- '--[a-z][a-z0-9_-]*' | sort -u
        elif [[ ${program##*/} == ck-tune && $COMP_CWORD -eq 1 ]]; then
            echo status db doctor conv convfp16 convbfp16 convint8 convfp8 bnorm bnormfp16 bnormbfp16
        fi
        ;;
    esac
}

_ckd() {
    mapfile -t COMPREPLY < <(compgen -W "$(_ckd_words "$@")" -- "$2")
}

complete -o default -F _ckd ckd ck-tune ckd-compile
