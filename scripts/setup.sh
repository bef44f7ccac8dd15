# SPDX-License-Identifier: BSD-2-Clause
# The set-up that the other scripts share. Sourcing it moves to the top of the tree.
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
installed_packages=no

# install_packages PURPOSE...: installs those of scripts/packages that are missing.
install_packages() {
	local purpose package packages missing=() as_root=()

	for purpose; do
		mapfile -t packages < <(awk -v purpose="$purpose" \
			'$1 == purpose { for (i = 2; i <= NF; i++) print $i }' scripts/packages)
		for package in "${packages[@]}"; do
			[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
				missing+=("$package")
		done
	done
	((${#missing[@]} > 0)) || return 0
	if ! command -v apt-get >/dev/null; then
		echo "This is not Debian. Assuming that the equivalents of these are installed: ${missing[*]}" >&2
		return 0
	fi

	echo "Installing ${missing[*]}"
	if ((EUID != 0)); then
		command -v sudo >/dev/null || {
			echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
			return 1
		}
		as_root=(sudo)
	fi
	"${as_root[@]}" apt-get -qq update || echo "Going on with the package lists at hand." >&2
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 \
		install --no-install-recommends "${missing[@]}" >/dev/null || return
	installed_packages=yes
}

# configure_in DIRECTORY [OPTION...]: with no options, an earlier configuration is kept.
configure_in() {
	local top=$PWD

	[[ -x configure ]] || ./autogen.sh || return
	mkdir -p "$1"
	if (($# > 1)) || [[ ! -f $1/Makefile ]]; then
		(cd "$1" && "$top/configure" --quiet "${@:2}")
	elif [[ $installed_packages == yes ]]; then
		(cd "$1" && ./config.status --quiet --recheck && ./config.status --quiet)
	fi
}

# make_in DIRECTORY [TARGET...]
make_in() {
	make --no-print-directory -j"$(nproc)" -C "$@"
}

# check_library_in DIRECTORY: the tests of the library itself, without the tools or others' programs.
check_library_in() {
	make_in "$1" check TESTS="$(echo test/{api,dat12,faults,libfabric}/{shm,tcp}.sh) test/api/ipv6.sh \
		test/api/shm-ways.sh test/registry/loading.sh test/registry/registry test/roce/suite test/wire/suite"
}
