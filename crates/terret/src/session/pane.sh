# The program of a session's one tmux pane. It does all that must happen while no Terret process is alive.
cd "$TERRET_SESSION_DIR" || exit

now() { date +%s.%N; }
server() { "$TERRET_TMUX" -u -S tmux.sock "$@"; }

case $1 in
  record)
    total=0
    while [ "$total" -lt "$2" ] && size=$(dd bs=262144 count=1 2>/dev/null | tee -a output | wc -c) && [ "$size" -gt 0 ]; do
      echo "$(now)" o $size >> times
      total=$((total + size))
    done
    : > recorded
    exec cat > /dev/null ;;
  resized)
    echo "$(now) r $2" >> times
    exit ;;
esac

marker=${4:?}

finish() {
  # tmux has drawn all of the output once the recorder has got this mark.
  printf '\033]2;terret-end\007'
  tries=0
  until [ -e recorded ] || [ $((tries += 1)) -gt 100 ] || tail -c 4096 output | grep -q terret-end; do sleep 0.02; done
  server capture-pane -p -J > screen
  rm -rf private
  echo "$1" > ending
  trap '' HUP
  server kill-server
  # Terret's own container has no other processes than the session's, and goes when they have.
  if [ "$marker" = contained ] && grep -qs terret-keeper /proc/1/cmdline; then sleep 0.2; kill -KILL -1; exit; fi
  # With no marker of its own, so that it kills itself last.
  exec env -i PATH="$PATH" sh -c 'sleep 0.2; kill -s KILL $(grep -ls "$0=" /proc/[0-9]*/environ | cut -d/ -f3) 0' "$marker"
}

# What is above the input box is the conversation, which may look like anything.
is_ready() {
  server capture-pane -p > private/screen &&
    box=$(grep -nEf private/ready private/screen | tail -n 1 | cut -d: -f1) && [ -n "$box" ] &&
    ! tail -n "+$box" private/screen | grep -Eqf private/dialog
}

# Three looks in a row, since a dialog can follow the first sight of the input box.
await_input() {
  looks=0
  while [ "$looks" -lt 3 ]; do
    sleep 0.15
    [ -d private ] || exit
    if is_ready; then looks=$((looks + 1)); else looks=0; fi
  done
}

# The start of each line, without the marks that a CLI draws before it.
gist() { sed 's/^[^[:alnum:]]*//' | cut -c 1-16 | sed 's/[[:space:]]*$//'; }

# One can still come up after the paste. Lines that were there before, are above the prompt or are its own, are none.
has_new_dialog() {
  server capture-pane -p > private/pasted || return
  box=$(gist < private/pasted | grep -nxFe "$(gist < private/prompt | grep -m 1 .)" | grep -v '^[0-9]*:$' | tail -n 1 | cut -d: -f1)
  tail -n "+${box:-1}" private/pasted | grep -Ef private/dialog | grep -vxFf private/screen | gist |
    while read -r line; do grep -qFe "$line" private/prompt || echo new; done | grep -q new
}

type_first_prompt() {
  await_input
  server load-buffer -b first private/prompt \; paste-buffer -p -d -b first
  # A busy CLI that reads Enter together with the paste takes it for a new line.
  tries=0
  while [ $((tries += 1)) -le 30 ] && server capture-pane -p | cmp -s - private/screen; do sleep 0.1; done
  sleep 0.5
  while has_new_dialog; do sleep 0.15; done
  server send-keys Enter && : > prompted
}

# Keys are the CLI's to act on.
trap : INT QUIT TSTP
trap 'rm -rf private; exit' HUP
: > output
server pipe-pane -O "exec sh \"\$TERRET_SESSION_DIR/pane.sh\" record $2"
if [ -s private/prompt ]; then type_first_prompt > /dev/null 2>&1 & else : > prompted; fi
if [ "$3" -gt 0 ]; then { sleep "$3" && finish timeout; } 2> /dev/null & fi
env -u TMUX -u TMUX_PANE -u TERRET_SESSION_DIR -u TERRET_TMUX sh private/command
ending=$?
if [ "$ending" != 0 ] && [ "$marker" = contained ] &&
  grep -qs '^oom_kill [1-9]' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; then
  ending=memory
fi
finish "$ending" 2> /dev/null
