# shellcheck shell=bash disable=SC2154
# The clients and linters of support/requirements.txt, ShellCheck, and Rust's linters where they are missing.

has_rust_linters() { cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1

install_programs() {
  install_python
  from_conda shellcheck shellcheck
  has_rust_linters || from_conda rust "rust>=1.95"
}

variables() {
  show TEST_PYTHON "$cache/python/bin/python"
  show SHELLCHECK "$cache/shellcheck/bin/shellcheck"
  has_rust_linters || show PATH "$cache/rust/bin:$PATH"
}
