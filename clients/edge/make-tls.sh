#!/bin/sh
# make-tls.sh HOST...: a private authority, and a certificate for a stock Flower SuperLink.
# flower-cl serve makes its own, and needs none of this.
#
# Give each name and address at which sites reach the SuperLink, and the address in its --host,
# which Flower's own processes dial. Loopback is always included.
# Sites get ca.crt and nothing else. Run it again to renew: the authority is kept.
set -eu
: "${1:?Give the names and IP addresses at which the SuperLink is reached}"
names="DNS:localhost,IP:127.0.0.1,IP:::1"
for host in "$@"; do
  case $host in
    *:*) names="$names,IP:$host" ;;
    *[!0-9.]*) names="$names,DNS:$host" ;;
    *) names="$names,IP:$host" ;;
  esac
done
umask 077
new_key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"

[ -f ca.key ] || openssl req -x509 $new_key -keyout ca.key -out ca.crt -days 3650 \
  -subj "/CN=flower-cl authority" -addext "keyUsage=critical,keyCertSign"
openssl req -x509 $new_key -keyout server.key -out server.pem -days 397 -CA ca.crt -CAkey ca.key \
  -subj "/CN=superlink" -addext "subjectAltName=$names" -addext "basicConstraints=CA:FALSE"
chmod 644 ca.crt server.pem
