# For BASH_ENV. A login shell sets PATH anew, and would lose the command in bin.
case ":$PATH:" in
    *":${BASH_SOURCE%/*}/bin:"*) ;;
    *) PATH=${BASH_SOURCE%/*}/bin:$PATH ;;
esac
