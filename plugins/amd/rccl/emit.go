package rccl

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// The text in this file is RCCL's format. Every byte of it is compared with
// what RCCL's own generator writes.

const ll128Guard = "#if defined(__gfx90a__) && defined(ENABLE_LL128)\n"

// dispatcher is the binary search over a table that stands in for an indirect
// call. Its arguments are the suffix of the struct, that of the table, and the
// table's length.
const dispatcher = `template<unsigned short f, unsigned short l>
struct Caller%[1]s {
  static __forceinline__ __device__ __host__
  void call%[1]s(unsigned short funcIndex) noexcept
  {
    constexpr unsigned short m = f + (l - f) / 2;
    return (funcIndex < m) ? Caller%[1]s<f, m>::call%[1]s(funcIndex) : Caller%[1]s<m, l>::call%[1]s(funcIndex);
  }
};

template<unsigned short f>
struct Caller%[1]s<f, f + 1>{
  static __forceinline__ __device__ __host__
  void call%[1]s(unsigned short funcIndex) noexcept { ncclDevFuncTable%[2]s[f](); }
};
__forceinline__ __device__ void NCCL_CALL_FUNCTIONS%[2]s(unsigned short funcIndex) noexcept {
  Caller%[1]s<0, %[3]d>::call%[1]s(funcIndex);
}

`

const (
	deviceTableFile = "device_table.h"
	nameTableFile   = "device_table.cpp"
	hostTableFile   = "host_table.cpp"
)

var mscclRedops = []string{"Sum", "Prod", "MinMax"}

// options are the switches of RCCL's build that shape the sources.
type options struct {
	indirectCalls bool
	collTrace     bool
	msccl         bool
}

type sourceFile struct {
	name string
	text []byte
}

// tables is what one build compiles. A function has the same id in the table of
// each unroll factor, since the host knows only one id for it.
type tables struct {
	release *release
	rows    []function // what the host can ask for, without unroll factor
	funcs   []function // by id, without unroll factor
	unrolls []string   // the factors that are built
}

// newTables lays out the functions of s. A non-empty unroll overrides the
// factors that the pattern names.
func newTables(s *selection, unroll string) (*tables, error) {
	t := &tables{release: s.release}
	built := s.built()
	factors := s.release.values[fieldUnroll]
	for _, f := range s.rows[:len(s.rows)/len(factors)] {
		var have []string
		for _, factor := range factors {
			if built[f.with(fieldUnroll, factor)] {
				have = append(have, factor)
			}
		}
		f[fieldUnroll] = ""
		t.rows = append(t.rows, f)
		if have == nil {
			continue
		}
		if unroll != "" {
			have = []string{unroll}
		}
		if t.funcs != nil && !slices.Equal(have, t.unrolls) {
			return nil, fmt.Errorf("the pattern builds %q for unroll %s but %q for unroll %s, "+
				"so one id would call different functions: give every alternative the same unroll factors",
				t.funcs[0].join(" "), strings.Join(t.unrolls, "/"), f.join(" "), strings.Join(have, "/"))
		}
		t.funcs, t.unrolls = append(t.funcs, f), have
	}
	return t, nil
}

// sources returns the files of the build, in the order that RCCL reports them.
func (t *tables) sources(o options) []sourceFile {
	files := []sourceFile{{deviceTableFile, t.deviceTable(o.indirectCalls)}}
	if o.collTrace {
		files = append(files, sourceFile{nameTableFile, t.nameTable()})
	}
	files = append(files, sourceFile{hostTableFile, t.hostTable()})
	files = append(files, t.definitions()...)
	if o.msccl {
		files = append(files, mscclKernels()...)
	}
	return files
}

func symbol(f function, unroll string) string {
	return "ncclDevFunc_" + f.with(fieldUnroll, unroll).join("_")
}

// writeEntry writes f's symbol between before and after, with the LL function in
// its place for GPUs that lack LL128.
func writeEntry(w *bytes.Buffer, before string, f function, unroll, after string) {
	line := before + symbol(f, unroll) + after
	if f[fieldProto] == "LL128" {
		line = ll128Guard + line + "#else\n" + before + symbol(f.with(fieldProto, "LL"), unroll) + after + "#endif\n"
	}
	w.WriteString(line)
}

func (t *tables) deviceTable(indirectCalls bool) []byte {
	var w bytes.Buffer
	w.Grow(256 * len(t.funcs) * len(t.unrolls))
	declaration := "__device__ __attribute__((noinline)) void "
	if indirectCalls {
		declaration = "__device__ void "
	}
	for _, unroll := range t.unrolls {
		for _, f := range t.funcs {
			writeEntry(&w, declaration, f, unroll, "();\n")
		}
	}
	w.WriteString("\ntypedef void(*ncclDevFuncPtr_t)();\n\n")

	var dispatchers bytes.Buffer
	for _, names := range []struct{ unroll, caller, table string }{{"2", "", ""}, {"4", "4", "_4"}} {
		var funcs []function
		if slices.Contains(t.unrolls, names.unroll) {
			funcs = t.funcs
		}
		fmt.Fprintf(&w, "__device__ ncclDevFuncPtr_t const ncclDevFuncTable%s[] = {\n", names.table)
		for id, f := range funcs {
			writeEntry(&w, fmt.Sprintf("/*%4d*/ ", id), f, names.unroll, ",\n")
		}
		w.WriteString("nullptr};\n\n")
		fmt.Fprintf(&dispatchers, dispatcher, names.caller, names.table, len(funcs))
	}
	if !indirectCalls {
		w.Write(dispatchers.Bytes())
	}
	return w.Bytes()
}

func (t *tables) nameTable() []byte {
	text := []byte("#include \"nccl_common.h\"\n#include \"device.h\"\n\nconst char* funcNames[FUNC_INDEX_TOTAL] = {\n")
	for _, f := range t.funcs {
		text = fmt.Appendf(text, "   \"%s\",\n", symbol(f, ""))
	}
	for _, typ := range types {
		text = fmt.Appendf(text, "   \"ncclDevFunc_OneRankReduce_PreMulSum_%s\",\n", typ)
	}
	return append(text, "};\n"...)
}

func (t *tables) hostTable() []byte {
	ids := make(map[function]int, len(t.funcs))
	for id, f := range t.funcs {
		ids[f] = id
	}
	text := []byte("#include \"device.h\"\n\nextern int const ncclDevFuncRowToId[] = {\n")
	for row, f := range t.rows {
		id, ok := ids[t.release.primary(f)]
		if !ok {
			id = -1
		}
		text = fmt.Appendf(text, "/*%4d*/ %d, // %s\n", row, id, f.join(" "))
	}
	return fmt.Appendf(text, "%d};\n", len(t.rows))
}

// definitions returns one file for each collective, reduction and type.
func (t *tables) definitions() []sourceFile {
	var files []sourceFile
	position := make(map[string]int)
	for _, unroll := range t.unrolls {
		for _, f := range t.funcs {
			name := definitionFile(f)
			i, ok := position[name]
			if !ok {
				i, position[name] = len(files), len(files)
				includes := fmt.Appendf(nil, "#include \"common.h\"\n#include \"%s.h\"\n", headerName(f[fieldColl]))
				files = append(files, sourceFile{name, includes})
			}
			line := "DEFINE_ncclDevFunc(" + f.with(fieldUnroll, unroll).join("_") +
				", ncclFunc" + f[fieldColl] + ", Func" + f[fieldRedop] + ", " + cxxType(f[fieldType]) +
				", NCCL_ALGO_" + f[fieldAlgo] + ", NCCL_PROTO_" + f[fieldProto] + ", " + unroll + ")\n"
			if f[fieldProto] == "LL128" {
				line = ll128Guard + line + "#endif\n"
			}
			files[i].text = append(files[i].text, line...)
		}
	}
	return files
}

func definitionFile(f function) string {
	return headerName(f[fieldColl]) + "_" + strings.ToLower(f[fieldRedop]) + "_" + f[fieldType] + ".cpp"
}

func headerName(coll string) string {
	switch coll {
	case allGather:
		return "all_gather"
	case allReduce:
		return "all_reduce"
	case allToAllPivot:
		return "alltoall_pivot"
	case reduceScatter:
		return "reduce_scatter"
	}
	return strings.ToLower(coll)
}

func mscclKernels() []sourceFile {
	const text = "#include \"msccl_kernel_impl.h\"\n#include \"nccl_common.h\"\n" +
		"MSCCL_IMPL_KERNEL_ENTRY_FUNC_DEVREDOP_TYPE(%s, %s, false);\n"
	var files []sourceFile
	for _, redop := range mscclRedops {
		for _, typ := range types {
			name := "msccl_kernel_" + redop + "_" + typ + ".cpp"
			files = append(files, sourceFile{name, fmt.Appendf(nil, text, redop, cxxType(typ))})
		}
	}
	return files
}

// possibleNames returns the name of every file that some choice of arguments writes.
func (t *tables) possibleNames() map[string]bool {
	names := map[string]bool{deviceTableFile: true, nameTableFile: true, hostTableFile: true}
	for _, f := range t.rows {
		names[definitionFile(t.release.primary(f))] = true
	}
	for _, file := range mscclKernels() {
		names[file.name] = true
	}
	return names
}
