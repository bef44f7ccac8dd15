# SPDX-License-Identifier: BSD-2-Clause
# Debian roots of this machine's release, from the archive that its apt uses. The two from which
# the others are copied hold nothing of this project, and are kept between runs.
# shellcheck shell=bash

# shellcheck source=test/packages/common.sh
. "${top_srcdir:?source test/env.sh of the build directory first}/test/packages/common.sh"

need_commands apt-get debootstrap unshare chroot
((EUID == 0)) || lacking 'root, for debootstrap'

# in_root ROOT SCRIPT: runs it with a clean environment, in a /proc that ends with it.
in_root() {
	unshare --mount --pid --fork --mount-proc="$work/$1/proc" chroot "$work/$1" \
		env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root \
		DEBIAN_FRONTEND=noninteractive MAKEFLAGS="-j$(nproc)" bash -ec "$2"
}

# install_in ROOT PACKAGE...
install_in() {
	in_root "$1" "apt-get install ${*:2}"
}

# copy_root FROM TO
copy_root() {
	remove_root "$2" && cp -a --reflink=auto "$work/$1" "$work/$2"
}

remove_root() {
	rm -rf --one-file-system "${work:?}/${1:?}"
}

# Debian's minimum, and an ordinary user.
make_minimal_root() {
	local codename archive root=$work/new

	[[ ! -d $work/minimal ]] || return 0
	codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	# shellcheck disable=SC2016 # apt expands it
	archive=$(apt-get indextargets --format '$(REPO_URI)' 'Created-By: Packages' \
		'Origin: Debian' "Codename: $codename" | head -n 1)
	[[ $archive ]] || ! echo "apt knows no Debian archive of $codename; run apt-get update" || return
	remove_root new
	eval "$(apt-config shell proxy Acquire::http::Proxy)"
	http_proxy=${proxy:-${http_proxy:-}} unshare --mount \
		debootstrap --variant=minbase "$codename" "$root" "$archive" || return
	cp /etc/hosts "$root/etc/"
	{
		apt-config dump Acquire::http Acquire::https
		echo 'APT::Get::Assume-Yes "true"; APT::Install-Recommends "false";'
		echo 'DPkg::Options:: "--force-unsafe-io"; Acquire::Languages "none";'
	} >"$root/etc/apt/apt.conf.d/90checks"
	in_root new 'apt-get update && apt-get clean && useradd --create-home user' &&
		mv "$root" "$work/minimal"
}

# That, with the packages that the README asks for.
make_builder_root() {
	local packages

	read -ra packages <<<"$(awk '$1 == "build" { $1 = ""; printf "%s", $0 }' "$top_srcdir/scripts/packages")"
	[[ $(cat "$work/builder/packages" 2>/dev/null) != "${packages[*]}" ]] || return 0
	make_minimal_root && copy_root minimal builder && install_in builder "${packages[@]}" &&
		in_root builder 'apt-get clean' && echo "${packages[*]}" >"$work/builder/packages"
}

# unpack_in ROOT: the release, as /src.
unpack_in() {
	mkdir "$work/$1/src" && tar -xf "$tarball" -C "$work/$1/src" --strip-components=1
}
