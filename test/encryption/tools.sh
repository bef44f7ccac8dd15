#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# A cluster key as its users meet it: the file, the tools, and peers of other makes.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"
need_commands nsenter hostname openssl nft
cd "$work" || exit
umask 077

creates_whatever_the_umask() {
	(umask 0 && gives 0 '^Created key' dattool key create key) && [[ $(stat -c %a key) == 600 ]] &&
		counts key 1 '' && says key '^dapl-key-v1:[0-9a-f]{64}$'
}

check 'a key is one line, for its owner alone' creates_whatever_the_umask
line=$(<key) digits=${line#*:}
never_overwrites() {
	ln -s elsewhere link && gives 1 'never overwritten' dattool key create key &&
		gives 1 'never overwritten' dattool key create link && [[ $(<key) == "$line" && ! -e elsewhere ]]
}
check 'it is never overwritten' never_overwrites
dattool key create other >/dev/null
check 'each is new' test "$(<other)" != "$line"
check 'a directory that is not there' gives 1 'cannot create nowhere/key: No such' dattool key create nowhere/key
check 'key alone' gives 2 'key needs create' dattool key

loop=(dtest -P soft-lo -L -b 8 -B 1)
# refuses FILE CAUSE: no IA opens, doctor says the same, and neither shows the key.
refuses() {
	DAPL_KEY_FILE=$1 gives 1 "$2" "${loop[@]}" && counts out 0 "Link:|${digits:8:16}" &&
		DAPL_KEY_FILE=$1 finds 1 error 'cluster key' "$2" 'key create' dattool doctor &&
		counts json 0 "${digits:8:16}"
}

# refuses_text TEXT CAUSE
refuses_text() {
	printf %b "$1" >bad && refuses bad "$2"
}

mkfifo fifo
install -m 604 key readable
install -m 620 key writable
check 'a missing file' refuses absent 'cluster key absent .*No such file'
check 'an empty variable' refuses '' 'DAPL_KEY_FILE is empty'
check 'the key in place of its name' refuses "$line" 'holds a key'
check 'or its digits' refuses "$digits" 'holds a key'
check 'a pipe' refuses fifo 'not a regular file'
check 'a file that all can read' refuses readable 'every user can read it'
check 'one that a group can write' refuses writable 'other users can write it'
check 'an empty file' refuses_text '' 'not a file from'
check 'a later format' refuses_text "${line/v1/v2}" 'not version 1'
check 'a short key' refuses_text "${line%?}\n" 'not 64 hex'
check 'a long one' refuses_text "${line}0\n" 'not 64 hex'
check 'two keys' refuses_text "$line\n$line\n" 'more in it than one key'
check 'something after a NUL' refuses_text "$line\0x" 'more in it than one key'
hides_key() {
	DAPL_KEY_FILE=$line gives 0 '^DAPL_KEY_FILE .*not shown' dattool env && counts out 0 "$digits"
}
check 'env hides a key that stands for its file' hides_key

export DAPL_KEY_FILE=$work/key
check 'doctor passes a good key' finds 0 ok 'cluster key' 'only its owner' '^$' dattool doctor soft-lo
check 'and its transfer is encrypted' says json 'over tcp, encrypted'
install -m 640 key shared
DAPL_KEY_FILE=shared check 'a key for a group is a note' finds 0 note 'cluster key' group chmod dattool doctor soft-lo
check 'RoCE does not open' gives 1 'DAPL_KEY_FILE is set, and RoCE and verbs cannot encrypt' dtest -P roce-lo -L
check 'and doctor has the remedy' finds 1 error adapter 'cannot encrypt' 'unset DAPL_KEY_FILE' dattool doctor roce-lo
{
	entry either "$top_builddir/test/registry/.libs/libdatstub.so.2" 'stub 0'
	entry either libdaplsoft.so.2 'lo 0 roce'
	entry either libdaplsoft.so.2 'lo 0'
} >"$conf"
DAPL_SOFT_SHM=0 DAT_DBG_TYPE=3 check 'a name takes its first line that encrypts' \
	gives 0 '^Encryption: on$' dtest -P either -L -b 8 -B 1
check "another implementation's provider does not" says out 'libdatstub.*this provider cannot encrypt'
: >"$conf"

shares_memory_without_key() {
	start server env -u DAPL_KEY_FILE dtest -P soft-lo && await server 'Waiting for a client' &&
		gives 0 '^Link: shm' dtest -P soft-lo -h 127.0.0.1 -b 8 -B 1 && ends server 0
}
check "one user's processes share memory without it" shares_memory_without_key

add_host far
plug far 192.0.2.2/24 near
ip address add 192.0.2.1/24 dev near
peer=(dattool doctor soft-near --peer 192.0.2.2 --qualifier 7000)
# serve ENV_ARGUMENT...
serve() {
	start server "${on[@]}" env "$@" dapltest -T S -D soft-eth0 -n 7000
	await server 'Service Point Ready'
}

serve -u DAPL_KEY_FILE
check 'doctor finds a peer without a key' finds 1 error peer 'the peer has no cluster key' 'one key file' "${peer[@]}"
serve DAPL_DBG_TYPE=0xb
DAPL_KEY_FILE=other check 'one with another' finds 1 error peer 'keys differ' 'one key file' "${peer[@]}"
check 'and one that needs a key' finds 1 error peer 'this side has none' 'one key file' env -u DAPL_KEY_FILE "${peer[@]}"
printf '\xef\xbb\xbfdapl-key-v1:%s \t\r\n\r\n' "${digits^^}" >edited
DAPL_KEY_FILE=edited check 'a key that an editor has saved is the same key' \
	finds 0 ok peer 'over tcp, encrypted' '^$' "${peer[@]}"

start client dapltest -T P -D soft-near -s 192.0.2.2 -n 7000 --time 100 RW 8
is_shown_as_encrypted() {
	dattool res --pid "${pids[client]}" --json | jq -e 'any(..; objects | .encrypted and .crc == false)' >/dev/null
}
check 'res shows encryption, and no CRC' eventually is_shown_as_encrypted
stop client

tls_client=(openssl s_client -connect 192.0.2.2:7000 -groups X25519:P-256)
identity="dapl-psk-v1 $(openssl rand -hex 16) 192.0.2.2:7000"
psk=$(openssl kdf -keylen 32 -kdfopt digest:SHA256 -kdfopt "hexkey:$digits" -kdfopt "salt:$identity" HKDF | tr -d :)
speaks_forward_secret_tls() {
	exits 0 "${tls_client[@]}" -psk "$psk" -psk_identity "$identity" &&
		says out '^Reused, TLSv1.3, Cipher is TLS_AES_128_GCM_SHA256' '^(Server|Peer) Temp Key|^Negotiated TLS1.3 group'
}
check "OpenSSL's client finds TLS 1.3 with an ephemeral key" speaks_forward_secret_tls
check 'it is refused without the key' gives 1 'alert' "${tls_client[@]}"
check 'and with TLS 1.2' gives 1 'alert protocol version' "${tls_client[@]}" -tls1_2 -psk "$digits"
check 'which the listener logs' await server 'did not prove that it holds the cluster key'
check 'without the key' counts server 0 "${digits:8:16}"

translates() {
	"${on[@]}" nft 'table ip nat { chain inward { type nat hook prerouting priority -100; tcp dport 8000 redirect to :7000; }; }'
}
check 'a port is mapped' translates
mapped=(dattool doctor soft-near --peer 192.0.2.2 --qualifier 8000)
check 'doctor names the setting for that' finds 1 error peer 'not at the address' DAPL_NAT_ADDRESSES "${mapped[@]}"
serve DAPL_NAT_ADDRESSES=192.0.2.2:8000
check 'with which it connects' finds 0 ok peer 'over tcp, encrypted' '^$' "${mapped[@]}"

openssl req -x509 -newkey ed25519 -nodes -subj /CN=far -keyout far.pem -out far.crt 2>/dev/null
start server "${on[@]}" openssl s_server -accept 192.0.2.2:7000 -groups P-256 -www -key far.pem -cert far.crt
await server ACCEPT
SSL_CERT_FILE=far.crt check 'a server with a certificate is no holder of the key' \
	finds 1 error peer 'did not prove' 'one key file' "${peer[@]}"
finish
