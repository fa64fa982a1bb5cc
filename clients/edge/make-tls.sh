#!/bin/sh
# make-tls.sh HOST: a private authority, and the SuperLink's certificate for its name or address.
# Sites get ca.crt and nothing else. Run it again to renew: the authority is kept.
set -eu
host=${1:?Give the name or IP address at which sites reach the SuperLink}
case $host in
  *:*) name="IP:$host" ;;
  *[!0-9.]*) name="DNS:$host" ;;
  *) name="IP:$host" ;;
esac
umask 077
new_key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"

[ -f ca.key ] || openssl req -x509 $new_key -keyout ca.key -out ca.crt -days 3650 \
  -subj "/CN=flower-cl authority" -addext "keyUsage=critical,keyCertSign"
openssl req -x509 $new_key -keyout server.key -out server.pem -days 397 -CA ca.crt -CAkey ca.key \
  -subj "/CN=superlink" -addext "subjectAltName=$name" -addext "basicConstraints=CA:FALSE"
chmod 644 ca.crt server.pem
