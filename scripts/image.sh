# shellcheck shell=bash
# Carries out a Dockerfile's final stage under `root`, with no container engine. For scripts/dist-test.
# shellcheck disable=SC2034,SC2154

# The last stage's instructions, one a line.
final_stage() {
    sed -e '/^\s*#/d' -e ':join; /\\$/ { N; s/\\\n//; b join }' "$1" |
        awk '/^FROM / { stage = "" } NF { stage = stage $0 "\n" } END { printf "%s", stage }'
}

# words_of '["a", "b"]': one a line.
words_of() { grep --only-matching '"[^"]*"' <<<"$1" | tr --delete '"'; }

# The build stage works in /src, which is the checkout after `make dist-binary`.
replay_copy() {
    local sources=("${@:1:$#-1}") destination=$root${*: -1}
    [[ $1 != --from=build ]] || sources=("${2#/src/}")
    mkdir -p "${destination%/*}"
    cp "${sources[@]}" "$destination"
}

# replay_final_stage DOCKERFILE BASE: leaves what the image would record in the variables image_*.
replay_final_stage() {
    local instruction rest words
    image_user=root image_directory=/ image_variables=()
    while read -r -u 3 instruction rest; do
        read -r -a words <<<"$rest"
        case $instruction in
        FROM) [[ $rest == "$2" ]] || die "the image starts from $rest, and the replay from $2" ;;
        RUN) inside "$image_user" "$image_directory" "${image_variables[@]}" sh -c "$rest" ;;
        COPY) replay_copy "${words[@]}" ;;
        ENV) image_variables+=("${words[@]}") ;;
        USER) image_user=$rest ;;
        WORKDIR) image_directory=$rest ;;
        HEALTHCHECK) mapfile -t image_health_check < <(words_of "$rest") ;;
        ENTRYPOINT) mapfile -t image_entry_point < <(words_of "$rest") ;;
        CMD) mapfile -t image_command < <(words_of "$rest") ;;
        EXPOSE) ;;
        *) die "cannot replay the instruction $instruction" ;;
        esac
    done 3< <(final_stage "$1")
}
