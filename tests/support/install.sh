# shellcheck shell=bash disable=SC2154
# Installs programs into $cache, each once.

require() {
  for program; do
    command -v "$program" >/dev/null || fail "$name needs \`$program\` on the PATH; see docs/testing.md"
  done
}

# install_once FOLDER RECIPE COMMAND...: runs the command unless $cache/FOLDER was finished from the same recipe.
install_once() (
  folder=$cache/$1 recipe=$2
  shift 2
  exec 9>"$folder.lock"
  flock 9
  [[ $(cat "$folder/.recipe" 2>/dev/null) != "$recipe" ]] || return 0
  echo "installing $folder"
  rm -rf "$folder"
  "$@" "$folder"
  echo "$recipe" >"$folder/.recipe"
)

# from_conda FOLDER PACKAGE
from_conda() { install_once "$1" "$2" create_conda_environment "$2"; }

create_conda_environment() {
  require micromamba
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$2" "$1"
}

# from_maven FOLDER: the jars that support/FOLDER.pom.xml lists.
from_maven() { install_once "$1" "$(<"$support/$1.pom.xml")" copy_jars "$support/$1.pom.xml"; }

copy_jars() {
  require mvn
  mvn --quiet --batch-mode --file "$1" dependency:copy-dependencies -DoutputDirectory="$2"
}

install_python() { install_once python "$(<"$support/requirements.txt")" create_python_environment; }

create_python_environment() {
  require python3
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --requirement "$support/requirements.txt"
}
