# shellcheck shell=bash disable=SC2154
# What checks the web page: the packages of tests/web, and Chromium, which only the system's own packages offer.

find_chromium() { command -v "${CHROMIUM:-chromium}" || command -v chromium-browser || command -v google-chrome; }

install_programs() {
  require npm
  npm install --prefix "$support/../web" --no-package-lock --no-audit --no-fund --prefer-offline
  if ! find_chromium >/dev/null; then
    ((UID == 0)) || fail "install Chromium, or name it in CHROMIUM"
    require apt-get
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core
  fi
}

variables() { show CHROMIUM "$(find_chromium)"; }
