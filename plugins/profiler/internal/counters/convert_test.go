package counters

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func convertText(ctx context.Context, dir string, text []byte) ([][]string, error) {
	in, out := filepath.Join(dir, "in.csv"), filepath.Join(dir, "out.csv")
	if err := os.WriteFile(in, text, 0o666); err != nil {
		return nil, err
	}
	if _, err := Convert(ctx, []string{in}, out, Options{}); err != nil {
		return nil, err
	}
	written, err := os.ReadFile(out)
	if err != nil {
		return nil, err
	}
	rows, err := csv.NewReader(bytes.NewReader(written)).ReadAll()
	if err != nil {
		panic(fmt.Sprintf("the output is not CSV: %v", err))
	}
	return rows, nil
}

// Whatever the order of the rows, and wherever blocks are cut, each value ends
// up under its own dispatch and column.
func TestValuesKeepTheirPlace(t *testing.T) {
	dir := t.TempDir()
	proptest.Check(t, func(rt *rapid.T) {
		var (
			long       = rapid.Bool().Draw(rt, "long")
			dispatches = rapid.IntRange(1, 40).Draw(rt, "dispatches")
			parts      = rapid.IntRange(1, 12).Draw(rt, "parts")
			jitter     = rapid.SampledFrom([]int{0, 3, 500}).Draw(rt, "jitter")
			padding    = strings.Repeat("x", rapid.SampledFrom([]int{0, 5000}).Draw(rt, "padding"))
			name       = rapid.StringOfN(rapid.RuneFrom([]rune(`ab ,;"'<é`)), 1, 20, -1).Draw(rt, "name") + padding
		)
		type row struct {
			text  string
			order int
		}
		var rows []row
		want := map[string]string{}
		for d := range dispatches {
			pid, id := 1+d%2, d/2
			for part := range parts {
				value := rapid.Uint64().Draw(rt, "value")
				column := fmt.Sprintf("TCC_HIT[%d]", 16*part)
				text := fmt.Sprintf("%d,%d,\"%s\",%d,%d.000000,7.000000", id, pid, strings.ReplaceAll(name, `"`, `""`), part, value)
				if long {
					text = fmt.Sprintf("%d,%d,1,\"%s\",\"%s\",%d.000000,5", id, pid, name, column, value)
				}
				want[fmt.Sprint(id, " ", pid, " ", column)] = strconv.FormatUint(value, 10)
				rows = append(rows, row{text, len(rows) + rapid.IntRange(0, jitter).Draw(rt, "shift")})
			}
		}
		slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(a.order, b.order) })
		text := []byte("Dispatch_ID,PID,Kernel_Name,XCC_Index,TCC_HIT[0],TCC_MISS[0]\n")
		if long {
			text = []byte(`"Dispatch_Id","Process_Id","Agent_Id","Kernel_Name","Counter_Name","Counter_Value","End_Timestamp"` + "\n")
		}
		for _, r := range rows {
			text = append(append(text, r.text...), '\n')
		}

		got, err := convertText(t.Context(), dir, text)
		if err != nil || len(got) != dispatches+1 {
			rt.Fatalf("%d rows, %v", len(got), err)
		}
		for _, cells := range got[1:] {
			for i, column := range got[0] {
				key := cells[0] + " " + cells[slices.Index(got[0], "PID")] + " " + column
				if strings.HasPrefix(column, "TCC_HIT") && cells[i] != want[key] || column == "Kernel_Name" && cells[i] != name {
					rt.Fatalf("%s = %.80q, want %q", key, cells[i], want[key])
				}
				delete(want, key)
			}
		}
		if len(want) > 0 {
			rt.Fatalf("lost %v", want)
		}
	})
}

// What converts at all is CSV, and converts again to itself.
func FuzzConvert(f *testing.F) {
	f.Add([]byte("Dispatch_ID,Kernel_Name,XCC_Index,TCC_HIT[0],SQ_WAVES\n\n1,\"a,b\",0,1.000000,2\n1,\"a,b\",1,3.5,4\n"))
	f.Add([]byte("\"Dispatch_Id\",\"Agent_Id\",\"Kernel_Name\",\"Counter_Name\",\"Counter_Value\",\"End_Timestamp\"\n" +
		"1,\"Agent 2\",\"a\"b\",\"A\",0.00000000e+00,5\n1,\"Agent 2\",\"a\"b\",\"B\",2.000000,5\n"))
	f.Add([]byte("\ufefftitle\r\nIndex;KernelName;SQ_WAVES;BeginNs\r\n0;k;1,5;7\r\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		dir := t.TempDir()
		first, err := convertText(t.Context(), dir, text)
		if err != nil {
			return
		}
		written, _ := os.ReadFile(filepath.Join(dir, "out.csv"))
		if second, err := convertText(t.Context(), dir, written); err == nil && len(second) != len(first) {
			t.Errorf("%d rows became %d", len(first), len(second))
		}
	})
}
