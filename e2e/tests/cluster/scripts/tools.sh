# shellcheck shell=bash
set -euo pipefail
for zone in Asia/Tokyo US/Eastern Asia/Calcutta; do TZ=$zone date -d @1719835200 '+%H:%M %Z'; done
LC_ALL=de_DE.UTF-8 date -d @1719835200 +%B
LC_ALL=en_US.UTF-8 printf "%'d\n" 1234567
echo 1+1 | bc
mkdir made
cd made
echo a >x
file -b x
xxd -p x
echo 'a b' | column -t
printf '1c1\n< a\n---\n> b\n' | patch -s x
zip -q ../a.zip x
tar czf ../a.tgz .
tar -cJf ../a.txz .
tar --create --bzip2 --file ../a.tbz .
cd ..
for unpack in 'unzip -q a.zip' 'tar xzf a.tgz' 'tar -f a.txz -Jx' 'tar --extract --file a.tbz'; do
  $unpack
  cat x
  rm x
done
