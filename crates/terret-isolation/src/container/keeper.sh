# The container lives as long as this does. Sweeps signal every process in sight, so the container must have its own.
[ $$ = 1 ] || exit 1
trap 'exit 143' TERM

if [ "$1" = lasting ]; then
  # It waits for a first command, and then for the last one to end.
  seconds=0
  until kill -0 -1 2> /dev/null || [ $((seconds += 1)) -gt 60 ]; do sleep 1; done
  while kill -0 -1 2> /dev/null; do sleep 1; done
  exit 0
fi

# Its input ends when Terret does. Waiting also reaps orphans, and a sweep costs only the `cat`.
exec 3<&0
until cat <&3 > /dev/null & wait $!; do :; done
