#!/bin/sh
# AMD's metrics exporter has a daemon called gpuagent too, and a package manager
# overwrites a file that no package owns. Running it to ask would start that daemon,
# so look for our module's path, which Go records in every build.
foreign() {
	[ -e "$1" ] && ! grep -qsF github.com/gpuagent/gpuagent "$1"
}

if foreign "$DPKG_ROOT/usr/bin/gpuagent"; then
	echo "gpuagent: /usr/bin/gpuagent is another program, perhaps AMD's: move it, or unpack the tarball elsewhere" >&2
	exit 1
fi
if foreign "$DPKG_ROOT/usr/local/bin/gpuagent"; then
	echo "gpuagent: /usr/local/bin/gpuagent is another program and usually comes first in PATH: put /usr/lib/gpuagent/bin before it" >&2
fi
