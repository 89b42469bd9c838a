# Sourced by the other scripts. Checks Java, and makes a virtual environment from pinned versions.
#   PYTHON        the interpreter to build it with (default: python3)
#   VENV          where it goes (default: .venv)
#   REQUIREMENTS  the pins (default: requirements/newest.txt)

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VENV:-$root/.venv}
requirements=${REQUIREMENTS:-$root/requirements/newest.txt}

require_java() {
  local java=${JAVA_HOME:+$JAVA_HOME/bin/}java version
  version=$("$java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p' | head -n 1) || true
  case "$version" in 17 | 21) return ;; esac
  {
    echo "Spark needs Java 17 or 21, but '$java' is ${version:+Java }${version:-missing}. Install one with:"
    if [ "$(uname)" = Darwin ]; then
      echo "  brew install --cask temurin@17"
    elif command -v dnf >/dev/null; then
      echo "  sudo dnf install java-21-openjdk-headless"
    else
      echo "  sudo apt-get install openjdk-17-jre-headless    # or openjdk-21-jre-headless"
    fi
    echo "If you have one already, point JAVA_HOME to it."
  } >&2
  exit 1
}

require_venv() {
  local python=${PYTHON:-python3} stamp
  stamp=$({ echo "$root"; cat "$requirements" "$root/pyproject.toml"; } | cksum)
  if [ "$(cat "$venv/.stamp" 2>/dev/null)" != "$stamp" ]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
      echo "sparkflow needs Python 3.10 or later, and '$python' is not that. Set PYTHON to one." >&2
      exit 1
    fi
    echo "Installing into $venv. The first time takes a few minutes." >&2
    [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --no-deps --no-compile --requirement "$requirements" >&2
    "$venv/bin/python" -m pip install --quiet --no-deps --editable "$root" >&2
    echo "$stamp" >"$venv/.stamp"
  fi
  # Another Spark on this machine would not match the pinned PySpark.
  unset SPARK_HOME
  # Modules are compiled as they are first imported. Without bytecode every worker starts slowly.
  unset PYTHONDONTWRITEBYTECODE
  export PATH="$venv/bin:$PATH" PYSPARK_PYTHON="$venv/bin/python"
  export SPARK_LOCAL_IP=${SPARK_LOCAL_IP:-127.0.0.1}
}
