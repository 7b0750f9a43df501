package machine

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/gpuagent/gpuagent/core"
)

// Limits of an archive. A whole /sys of a large node has about 100,000 entries.
const (
	maxArchiveEntries = 500_000
	maxArchiveBytes   = 512 << 20
	maxArchivePath    = 1024
)

// ReadArchive loads a .tar.gz into memory. Nothing is written to disk, and no
// name or link in it can reach outside.
func ReadArchive(r io.Reader, origin core.Origin) (*Tree, error) {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, fmt.Errorf("not a .tar.gz archive: %w", err)
	}
	tree, archive := NewTree(origin), tar.NewReader(unzipped)
	var total int64
	for count := 0; ; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("archive is damaged or cut short: %w", err)
		}
		if header.Size > core.MaxFileBytes {
			return nil, fmt.Errorf("%q is %w", header.Name, errTooLarge)
		}
		total += header.Size
		if max(count, len(tree.entries)) > maxArchiveEntries || total > maxArchiveBytes {
			return nil, fmt.Errorf("archive is past the limit of %d entries or %d MiB", maxArchiveEntries, maxArchiveBytes>>20)
		}
		if err := tree.addMember(header, archive); err != nil {
			return nil, err
		}
	}
	// The checksum comes after the padding, and only it shows a flipped bit.
	if _, err := io.Copy(io.Discard, io.LimitReader(unzipped, core.MaxFileBytes)); err != nil {
		return nil, fmt.Errorf("archive is damaged or cut short: %w", err)
	}
	return tree, nil
}

func (t *Tree) addMember(header *tar.Header, content io.Reader) error {
	if len(header.Name) > maxArchivePath || len(header.Linkname) > maxArchivePath {
		return fmt.Errorf("name %.40q is past the limit of %d bytes", header.Name, maxArchivePath)
	}
	switch header.Typeflag {
	case tar.TypeDir:
		t.Mkdir(header.Name)
	case tar.TypeSymlink:
		t.Symlink(header.Name, header.Linkname)
	case tar.TypeLink:
		_, first, err := t.find("link", path.Join("/", header.Linkname), false)
		if err != nil || first.kind == core.KindDir {
			return fmt.Errorf("%q is a hard link to %q, which is no earlier file", header.Name, header.Linkname)
		}
		t.put(header.Name, first)
	case tar.TypeChar:
		t.put(header.Name, &entry{kind: core.KindChar})
	case tar.TypeBlock:
		t.put(header.Name, &entry{kind: core.KindBlock})
	case tar.TypeReg, tar.TypeGNUSparse:
		data := make([]byte, header.Size)
		if _, err := io.ReadFull(content, data); err != nil {
			return fmt.Errorf("archive is damaged or cut short at %q: %w", strings.TrimPrefix(header.Name, "./"), err)
		}
		t.put(header.Name, &entry{kind: core.KindFile, data: data})
	}
	return nil
}
