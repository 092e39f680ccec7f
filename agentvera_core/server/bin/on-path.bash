# For BASH_ENV. A login shell sets PATH anew, and would lose the command beside this file.
case ":$PATH:" in
    *":${BASH_SOURCE%/*}:"*) ;;
    *) PATH=${BASH_SOURCE%/*}:$PATH ;;
esac
