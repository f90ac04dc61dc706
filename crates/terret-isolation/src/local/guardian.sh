# Reads "+ WARD" and "- WARD" until its owner is gone, then ends the wards and removes the directory $SCRATCH.
wards=' '
while read -r sign ward; do
  case "$sign$wards" in
    +*) wards="$wards$ward " ;;
    *" $ward "*) wards="${wards%% "$ward" *} ${wards#* "$ward" }" ;;
  esac
done

descend() {
  echo "$1"
  for child in $(cat /proc/"$1"/task/*/children || pgrep -P "$1"); do descend "$child"; done
}

marked() {
  if [ -d /proc/self ]; then
    grep -ls "$1=" /proc/[0-9]*/environ | cut -d/ -f3
  else
    ps -axEww -o pid=,command= | grep " $1[=]" | awk '{ print $1 }'
  fi
}

members() {
  for ward in $wards; do
    case $ward in
      [0-9]*) echo "-$ward"; descend "$ward" ;;
      *) for pid in $(marked "$ward"); do descend "$pid"; done ;;
    esac
  done
}

if [ "$wards" != ' ' ]; then
  first=$(members)
  kill -s TERM -- $first
  sleep 1
  kill -s KILL -- $first $(members)
fi
rm -rf -- "$SCRATCH"
