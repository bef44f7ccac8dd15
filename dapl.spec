# SPDX-License-Identifier: BSD-2-Clause
# Build with "rpmbuild -tb dapl-VERSION.tar.gz". The packages have the names and the dat.conf of
# RHEL's, so they install as an upgrade.

# "--without verbs" leaves out the providers for RDMA devices, for a system whose rdma-core is too old.
%bcond_without verbs
# "--without libfabric" leaves out the package that lets MPI use DAT through libfabric.
%bcond_without libfabric
# "--without openssl" leaves out encryption with a cluster key, for a system that lacks OpenSSL 3.
%bcond_without openssl

Name:           dapl
Version:        3.0.0
Release:        1%{?dist}
Summary:        The DAT library for remote direct memory access
License:        BSD-2-Clause
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(jansson) >= 2.13
BuildRequires:  pkgconfig(libisal)
BuildRequires:  pkgconfig(libmnl) >= 1.0.4
BuildRequires:  systemtap-sdt-devel
%if %{with verbs}
BuildRequires:  rdma-core-devel >= 35
%endif
%if %{with libfabric}
BuildRequires:  pkgconfig(libfabric) >= 1.17
%endif
%if %{with openssl}
BuildRequires:  pkgconfig(libssl) >= 3.0
%endif

# compat-dapl is DAT 1.2, which libdat.so.1 now provides.
Obsoletes:      compat-dapl < 1:%{version}
Provides:       compat-dapl = 1:%{version}-%{release}

%description
DAPL implements the DAT API, versions 2.0 and 1.2, for remote direct memory
access (RDMA). It runs on InfiniBand, RoCE and iWARP adapters, and without
them over shared memory, TCP (iWARP) and UDP (RoCE v2).

%package devel
Summary:        Headers, manual and examples for the DAT library
Requires:       %{name}%{?_isa} = %{version}-%{release}
Obsoletes:      dapl-static < %{version}
Obsoletes:      compat-dapl-devel < 1:%{version}
Obsoletes:      compat-dapl-static < 1:%{version}

%description devel
The headers, the pkg-config files, the manual of the API and examples.

%package utils
Summary:        Tools for the DAT library
Requires:       %{name}%{?_isa} = %{version}-%{release}
Obsoletes:      compat-dapl-utils < 1:%{version}

%description utils
dattool, which shows adapters and connections and finds faults, and the test
programs dtest, dtestcm, dtestsrq, dtestx and dapltest.

%if %{with libfabric}
%package libfabric
Summary:        A libfabric provider on the DAT library
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description libfabric
The libfabric provider "dat", through which current MPI libraries use DAT.
%endif

%prep
%setup -q

%build
%configure --sysconfdir=%{_sysconfdir}/rdma --docdir=%{_docdir}/%{name}-devel \
    %{?with_openssl:--with-openssl=shared}%{!?with_openssl:--without-openssl} \
    %{?with_verbs:--with-verbs}%{!?with_verbs:--without-verbs} \
    %{?with_libfabric:--with-libfabric}%{!?with_libfabric:--without-libfabric}
# libtool would write the library directory into every program's run path.
sed -i 's|^hardcode_libdir_flag_spec=.*|hardcode_libdir_flag_spec=""|; s|^runpath_var=.*|runpath_var=""|' libtool
make %{?_smp_mflags}

%install
%make_install
find %{buildroot} -name '*.la' -delete

%check
. test/env.sh && test/dtest/dtest -P soft-lo -L -b 64K -B 10

%post -p /sbin/ldconfig

%postun -p /sbin/ldconfig

%files
%license COPYING
%dir %{_sysconfdir}/rdma
%config(noreplace) %{_sysconfdir}/rdma/dat.conf
%{_libdir}/lib*.so.*
%{_mandir}/man5/*
%{_mandir}/man7/*

%files devel
%{_docdir}/%{name}-devel
%{_includedir}/dat
%{_includedir}/dat2
%{_libdir}/lib*.so
%{_libdir}/pkgconfig/*.pc
%{_mandir}/man3/*

%files utils
%doc README.md CONTRIBUTING.md docs
%{_bindir}/*
%{_datadir}/bash-completion
%{_mandir}/man1/*

%if %{with libfabric}
%files libfabric
%{_libdir}/dapl
%endif
