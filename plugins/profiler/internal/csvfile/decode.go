package csvfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
)

const (
	utf8BOM = "\xef\xbb\xbf"
	// sniffSize is more than the widest real header, so that a sample shows
	// how lines end.
	sniffSize = 128 << 10
)

// decode returns the text of file as UTF-8 with line feeds. It returns file
// itself where that is so already.
func decode(file *os.File) (io.Reader, error) {
	sample := make([]byte, sniffSize)
	n, err := file.ReadAt(sample, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	sample = sample[:n]

	var text io.Reader = file
	if hasPrefix(sample, "\x1f\x8b") {
		unpacked, err := gzip.NewReader(bufio.NewReaderSize(file, sniffSize))
		if err != nil {
			return nil, fmt.Errorf("damaged gzip file: %w", err)
		}
		text, sample = peek(unpacked)
	}
	if hasPrefix(sample, "\xff\xfe") || hasPrefix(sample, "\xfe\xff") {
		text, sample = peek(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Reader(text))
	}
	switch {
	case hasPrefix(sample, "SQLite format 3\x00"):
		return nil, errors.New("this is a rocpd database; export it with " +
			"`rocpd convert -i FILE --output-format csv`, or run rocprofv3 with `--output-format csv`")
	case hasPrefix(sample, "PK\x03\x04"), hasPrefix(sample, "\xd0\xcf\x11\xe0"):
		return nil, errors.New("this is a workbook or a zip archive; use the CSV file that rocprof wrote")
	case hasPrefix(bytes.TrimSpace(sample), "{"):
		return nil, errors.New("this is JSON; run rocprofv3 with `--output-format csv`")
	case bytes.IndexByte(sample, '\n') < 0 && bytes.IndexByte(sample, '\r') >= 0:
		return returnsAsFeeds{text}, nil
	}
	return text, nil
}

func hasPrefix(data []byte, prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }

// peek returns the start of r, and a reader that still yields all of it. The
// decoders repeat a read error, so the caller meets it later.
func peek(r io.Reader) (io.Reader, []byte) {
	buffered := bufio.NewReaderSize(r, sniffSize)
	sample, _ := buffered.Peek(sniffSize)
	return buffered, sample
}

// returnsAsFeeds reads the bare carriage returns of Excel's "Macintosh" CSV.
type returnsAsFeeds struct{ io.Reader }

func (r returnsAsFeeds) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	for i, c := range p[:n] {
		if c == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}
