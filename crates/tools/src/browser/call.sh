# Makes one call of a browser tool. Arguments: the caller's name, the seconds that a page may take,
# and a mode: `start` if the call makes sense without the page that was open, `snapshot`, or `other`.
# Stdin has three lines, each a batch for agent-browser: the action, the look that follows it, and
# what to do with an image that the page may not fetch itself. A model's text travels only there.
# Each line of output is a name, a space and a value.

owner=$1 page_timeout=$2 mode=$3
run=/tmp/outboard-browser           # emptied by a sleep
keep=$HOME/.cache/outboard-browser  # outlives one
downloads=$HOME/Downloads
mkdir -p "$run/tabs" "$keep/cookies" "$downloads" && cd "$run" || exit

exec 9> lock
if command -v flock > /dev/null; then flock 9; fi
cat > plan

find_program() {
  for name; do
    for folder in /browser /browser/chromium; do
      [ -f "$folder/$name" ] && echo "$folder/$name" && return
    done
  done
  for name; do command -v "$name" && return; done
}

driver=$(find_program agent-browser) || { echo missing agent-browser; exit; }
chromium=$(find_program $OUTBOARD_CHROMIUM_NAMES) || { echo missing Chromium; exit; }
# npm leaves it without its mode when install scripts are off.
if [ ! -x "$driver" ]; then
  [ -x agent-browser ] || { cp "$driver" agent-browser && chmod +x agent-browser; } || exit
  driver=$run/agent-browser
fi

# Sends the batch on stdin within $1 seconds. A change of environment would replace the browser
# without a word, and the user's variables are none of a page's business, so it gets its own.
send() {
  seconds=$1
  shift
  timeout -s KILL "$seconds" env -i HOME="$HOME" TMPDIR="$run" LANG=C.UTF-8 OUTBOARD_BROWSER=running \
    PATH="$(cat path)" AGENT_BROWSER_EXECUTABLE_PATH="$chromium" \
    $(cat proxy) AGENT_BROWSER_SOCKET_DIR="$run" AGENT_BROWSER_CONFIG="$run/config.json" \
    AGENT_BROWSER_INIT_SCRIPTS="$run/every_page.js" AGENT_BROWSER_DOWNLOAD_PATH="$downloads" \
    AGENT_BROWSER_ARGS=--no-sandbox,--disk-cache-size=33554432 \
    AGENT_BROWSER_NO_VERSION_CHECK=1 AGENT_BROWSER_NO_WEBMCP=1 \
    "$driver" --json batch --omit-command "$@" > reply 9>&-
  [ $? -lt 124 ]
}

# Ends the daemon and the browser, which would outlive it.
stop() {
  for file in $(grep -lsa "OUTBOARD_BROWSER=running" /proc/[0-9]*/environ) \
    $(grep -lsa -e "--user-data-dir=$run/" /proc/[0-9]*/cmdline); do
    file=${file#/proc/}
    kill -KILL "${file%/*}" 2> /dev/null
  done
  rm -rf default.* agent-browser-chrome-* instance
}

# The daemon does one thing at a time, so only its end gets past a page that does not answer.
ask() {
  batch=$1
  shift
  printf '%s' "$batch" | send "$page_timeout" "$@" && return
  stop
  rm -f "$keep/$owner"
  echo hung
  exit
}

report() { printf '%s ' "$1" && tr -d '\n' < "$2" && echo; }
field() { grep -o "\"$1\":\"[^\"]*\"" | cut -d '"' -f 4; }
active() { sed 's/{"/\n"/g' reply | grep '"active":true' | field "$1"; }
is_claimed() { grep -qs "$1" tabs/*; }
# A change of tab voids all refs, and a snapshot brings them back under the same names.
show_tab() { ask "[[\"tab\",\"$1\"],[\"snapshot\"]]"; }

# This also starts a browser if there is none.
list_tabs() { echo '[["get","cdp-url"],["tab","list"]]' | send "$1" --bail && [ -n "$(active targetId)" ]; }

# A daemon may still be busy with a call that was cancelled.
daemon=/proc/$(cat default.pid 2> /dev/null)/environ
if ! grep -qsa "OUTBOARD_BROWSER=running" "$daemon" || ! list_tabs 28; then
  stop
  echo '{}' > config.json
  printf '%s' "$OUTBOARD_EVERY_PAGE" > every_page.js
  printf '%s' "$PATH" > path
  proxy=${HTTPS_PROXY:-$HTTP_PROXY}
  direct="<-loopback>,localhost,*.localhost,[::1],$(printf '%s' "$NO_PROXY" | tr -d ' ')"
  printf '%s' "${proxy:+AGENT_BROWSER_PROXY=$proxy AGENT_BROWSER_PROXY_BYPASS=$direct}" > proxy
  list_tabs 60 || { stop; report unstarted reply; exit; }
fi
instance=$(field cdpUrl < reply) active=$(active targetId) open_tabs=$(field targetId < reply)
if [ "$instance" != "$(cat instance 2> /dev/null)" ]; then
  rm -f tabs/* fetching
  cookies=$(ls -tr "$keep/cookies" | tail -n 50 | sed "s|.*|,[\"state\",\"load\",\"$keep/cookies/&\"]|")
  printf '[["stream","disable"]%s]' "$cookies" | send 60
  echo "$instance" > instance
fi

# A call that was cancelled while it fetched an image has left that tab in front of its own.
if [ -s fetching ]; then
  is_claimed "$active" || ask '[["tab","close"]]'
  active=$(cat fetching)
  show_tab "$active"
  rm fetching
fi

# Each caller has a tab of its own. Of those that its pages have opened, it is the newest.
mine=
for tab in $(cat "tabs/$owner" 2> /dev/null); do
  case $open_tabs in *"$tab"*) mine=$tab ;; esac
done
if [ -z "$mine" ] && [ -e "$keep/$owner" ] && [ "$mode" != start ]; then
  if [ -e "$owner.began" ]; then report closed "$keep/$owner"; else report slept "$keep/$owner"; fi
  rm "$keep/$owner"
  exit
fi
touch "$owner.began"
# A window that has opened since the last call belongs to that call's page.
last=$(cat last 2> /dev/null)
if [ -f "tabs/$last" ] && [ "$last" != "$owner" ] && ! is_claimed "$active"; then
  echo "$active" >> "tabs/$last"
fi
echo "$owner" > last
if ! is_claimed "$active"; then
  mine=$active
  echo "$mine" >> "tabs/$owner"
elif [ -z "$mine" ]; then
  for unused in $(ls -t tabs | tail -n +9); do
    for tab in $(cat "tabs/$unused"); do ask "[[\"tab\",\"close\",\"$tab\"]]"; done
    rm "tabs/$unused"
  done
  ask '[["tab","new"],["tab","list"]]'
  mine=$(active targetId)
  echo "$mine" > "tabs/$owner"
elif [ "$mine" != "$active" ]; then
  show_tab "$mine"
fi
touch "tabs/$owner"

rm -f screenshot.png
ask "$(sed -n 1p plan)" --bail
[ "$mode" = snapshot ] && cp reply "$owner.snapshot"
elsewhere=$(field elsewhere < reply | grep -m 1 '^https\{0,1\}://')
if [ -n "$elsewhere" ]; then
  echo "$mine" > fetching
  ask '[["tab","new"]]'
  ask "[[\"open\",\"$elsewhere\"],$(sed -n 3p plan | cut -c 2-)" --bail
  report action reply
  ask '[["tab","close"]]'
  show_tab "$mine"
  rm fetching
else
  report action reply
fi
if [ -e screenshot.png ]; then
  base64 screenshot.png > reply && report screenshot reply
  rm screenshot.png
fi

ask "$(sed -n 2p plan)"
report after reply
touch -a "$keep/reported"
find "$downloads" -type f -newer "$keep/reported" ! -name '*.crdownload' > reply
sed 's/^/download /;10q' reply
echo downloads $(wc -l < reply)
touch "$keep/reported"

ask '[["cookies","get"],["tab","list"]]'
active=$(active targetId) url=$(active url | cut -c -2000)
is_claimed "$active" || echo "$active" >> "tabs/$owner"
case $url in
  http*)
    printf '%s' "$url" > "$keep/$owner"
    host=$(printf '%s' "$url" | cut -d / -f 3 | tr -c 'a-z0-9.\n-' _ | cut -c -200)
    sed -n 's/.*\("cookies":\[.*\]\).*"tabs":.*/{"origins":[],\1}/p' reply > "$keep/cookies/$host.json"
    ;;
  *) rm -f "$keep/$owner" ;;
esac
