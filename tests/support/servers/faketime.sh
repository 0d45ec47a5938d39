# shellcheck shell=bash disable=SC2154
# Debian's libfaketime, which gives one process a clock of its own. It is unpacked, not installed.

install_programs() { install_once faketime libfaketime unpack_faketime; }

unpack_faketime() {
  require apt-get dpkg-deb
  mkdir -p "$1"
  cd "$1" || return
  apt-get download -qq libfaketime || { apt-get update -qq && apt-get download -qq libfaketime; }
  dpkg-deb --extract libfaketime_*.deb .
}

variables() { show LIBFAKETIME "$(find "$cache/faketime" -name libfaketimeMT.so.1)"; }
