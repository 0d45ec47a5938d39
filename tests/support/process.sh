# shellcheck shell=bash disable=SC2154
# Runs the one process of the server whose folder is $data.

ready_seconds=180

# launch COMMAND...: the command line must mention $data, which is how `is_running` knows the process.
launch() {
  setsid "$@" >>"$data/log" 2>&1 </dev/null 8>&- &
  echo $! >"$data/pid"
}

# A process id alone proves nothing: it may have gone to another program since.
is_running() {
  [[ -s $data/pid ]] && grep -qaF -- "$data/" "/proc/$(<"$data/pid")/cmdline" 2>/dev/null
}

end_process() {
  kill -s "$1" "$(<"$data/pid")"
  while is_running; do sleep 0.1; done
}

wait_until_ready() {
  local deadline=$((SECONDS + ready_seconds))
  until is_ready >/dev/null 2>&1; do
    kill -0 "$(<"$data/pid")" 2>/dev/null || fail "$name exited"
    ((SECONDS < deadline)) || fail "$name was not ready after $ready_seconds s"
    sleep 0.2
  done
}

report_failure() {
  echo "tests/servers: \`$command $name\` failed" >&2
  [[ ! -f $data/log ]] || tail -n 30 "$data/log" >&2
}

# port LABEL: a port that was free when first asked for, and the same one from then on.
port() {
  [[ -s $data/$1.port ]] || free_port >"$data/$1.port"
  cat "$data/$1.port"
}

# Below the range of outgoing connections, so that none of them takes the port of a stopped server.
free_port() {
  local candidate
  while candidate=$(shuf -i 10000-32000 -n 1); do
    if ! grep -qs ":$(printf %04X "$candidate") " /proc/net/tcp{,6} && ! grep -qsx "$candidate" "$instance"/*/*.port; then
      echo "$candidate"
      return
    fi
  done
}
