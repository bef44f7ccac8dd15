#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# roots.sh [tarball|git|deb]...: installs each way in a fresh Debian root. There an ordinary user,
# with no variable set, builds an example with pkg-config and runs it.
# shellcheck source=test/packages/debootstrap.sh
. "${top_srcdir:?source test/env.sh of the build directory first}/test/packages/debootstrap.sh"

# works_for_a_user ROOT PREFIX EXAMPLES
works_for_a_user() {
	in_root "$1" "cd /home/user && runuser -u user -- env -i PATH=\$PATH bash -exc '
		cc $3/send_receive.c \$(pkg-config --cflags --libs dat2)
		ldd a.out | grep -F \$(basename \$(pkg-config --variable=libdir dat2))/libdat2.so.2
		[[ \$(pkg-config --modversion dat2) == $version && \$(command -v dattool) == $2/bin/dattool ]]
		timeout 120 ./a.out soft-lo
		dattool doctor soft-lo'"
}

build_and_use() {
	in_root "$1" 'cd /src && ./configure && make && make install && ldconfig' &&
		works_for_a_user "$1" /usr/local /usr/local/share/doc/dapl/examples && remove_root "$1"
}

from_tarball() {
	copy_root builder tarball && unpack_in tarball && build_and_use tarball
}

# What is committed, not what is in the work tree.
from_git() {
	copy_root builder git && install_in git git &&
		git clone --bare --no-local "$top_srcdir" "$work/git/dapl.git" &&
		in_root git 'git clone file:///dapl.git /src && cd /src && ./autogen.sh' && build_and_use git
}

# With no more than debian/control asks for. The files stay in packages/debs/.
build_debs() {
	rm -rf "$work/debs" && mkdir "$work/debs" && copy_root minimal debuild && unpack_in debuild &&
		in_root debuild 'cd /src && apt-get build-dep . && MAKEFLAGS= dpkg-buildpackage -b -uc &>/build.log ||
			! tail -n 40 /build.log' &&
		! grep -E 'dpkg-shlibdeps: warning.*(unresolvable|found in none)' "$work/debuild/build.log" &&
		cp "$work"/debuild/{libdapl2,libdapl2-libfabric,libdapl-dev,dapl2-utils}_*.deb "$work/debs" && remove_root debuild
}

# Over Debian's own packages, whose dat.conf the site has edited.
from_debs() {
	copy_root minimal deb && cp -r "$work/debs" "$work/deb" &&
		install_in deb gcc libc6-dev pkgconf libdapl2 libdapl-dev dapl2-utils &&
		in_root deb "cp /usr/bin/dapltest /home/user/stock-dapltest
			sed -i '1i # ours' /etc/dat.conf
			apt-get -o DPkg::Options::=--force-confold install /debs/*.deb
			grep -x '# ours' /etc/dat.conf
			[[ \$(dpkg-query -W -f '\${Version} ' libdapl2 libdapl-dev dapl2-utils) == '$version $version $version ' ]]
			runuser -u user -- timeout 120 /home/user/stock-dapltest -T L -D soft-lo -m 2 | grep 'bytes OK'" &&
		works_for_a_user deb /usr /usr/share/doc/libdapl-dev/examples
}

documents_link_to_shipped_pages() (
	local page target

	cd "$work/deb/usr/share/doc/dapl2-utils" && [[ -f README.md && -f docs/troubleshooting.md ]] || exit
	for page in *.md docs/*.md; do
		while read -r target; do
			[[ -f $(dirname "$page")/$target ]] || ! echo "$page: no $target" || exit
		done < <(grep -oP '\]\(\K[^):#]+\.(md|svg)' "$page")
	done
)

purge_is_clean() {
	in_root deb 'apt-get purge libdapl2 libdapl2-libfabric libdapl-dev dapl2-utils
		! find /etc /usr -name "*dapl*" -o -name "libdat[2.]*" -o -name "dat.conf*" -o -name dat2 | grep .' &&
		remove_root deb
}

check 'debootstrap makes the roots' logged make_builder_root
((failed == 0)) || exit
(($# > 0)) || set -- tarball git deb
for way; do
	case $way in
	tarball) check 'from the tarball' logged from_tarball ;;
	git)
		if [[ -e $top_srcdir/.git ]]; then
			check 'from a clone' logged from_git
		else
			echo 'SKIP: a clone needs a git checkout'
		fi
		;;
	deb)
		check 'the Debian packages build' logged build_debs
		check "they replace Debian's" logged from_debs
		check 'their documents link to shipped pages' logged documents_link_to_shipped_pages
		check 'and leave nothing when purged' logged purge_is_clean
		;;
	*) check "there is a way named $way" false ;;
	esac
done
finish
