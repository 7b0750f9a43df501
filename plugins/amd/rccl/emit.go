package rccl

import (
	"fmt"
	"slices"
	"strconv"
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

// sourceFile renders itself on demand, so that one buffer serves all. Fresh memory
// was most of a run's cost, which is also why the text is appended and not formatted.
type sourceFile struct {
	name   string
	render func(text []byte) []byte
}

// tables is what one build compiles. A function has the same id in the table of
// each unroll factor, since the host knows only one id for it.
type tables struct {
	*selection
	ids     []int       // by row of one unroll factor; -1 where nothing is built
	funcs   []*function // by id
	unrolls []string    // the factors that are built
}

// newTables lays out the functions of s. A non-empty unroll overrides the
// factors that the pattern names.
func newTables(s *selection, unroll string) (*tables, error) {
	built, factors := s.built(), s.release.values[fieldUnroll]
	t := &tables{selection: s, ids: slices.Repeat([]int{-1}, len(s.rows)/len(factors))}
	for row := range t.ids {
		var have []string
		for i, factor := range factors {
			if built[i*len(t.ids)+row] {
				have = append(have, factor)
			}
		}
		if have == nil {
			continue
		}
		if unroll != "" {
			have = []string{unroll}
		}
		if t.funcs != nil && !slices.Equal(have, t.unrolls) {
			return nil, fmt.Errorf("the pattern builds %q for unroll %s but %q for unroll %s, "+
				"so one id would call different functions: give every alternative the same unroll factors",
				appendName(nil, t.funcs[0], " "), strings.Join(t.unrolls, "/"), appendName(nil, &s.rows[row], " "), strings.Join(have, "/"))
		}
		t.ids[row], t.unrolls = len(t.funcs), have
		t.funcs = append(t.funcs, &s.rows[row])
	}
	return t, nil
}

// sources returns the files of the build, in the order that RCCL reports them.
func (t *tables) sources(o options) []sourceFile {
	files := []sourceFile{{deviceTableFile, func(text []byte) []byte { return t.deviceTable(text, o.indirectCalls) }}}
	if o.collTrace {
		files = append(files, sourceFile{nameTableFile, t.nameTable})
	}
	files = append(files, sourceFile{hostTableFile, t.hostTable})
	files = append(files, t.definitions()...)
	if o.msccl {
		files = append(files, mscclKernels()...)
	}
	return files
}

func appendAll(text []byte, parts ...string) []byte {
	for _, part := range parts {
		text = append(text, part...)
	}
	return text
}

// appendName appends f's fields up to its type.
func appendName(text []byte, f *function, sep string) []byte {
	return appendAll(text, f[fieldColl], sep, f[fieldAlgo], sep, f[fieldProto], sep, f[fieldRedop], sep, f[fieldType])
}

// label returns "/*  12*/ ".
func label(n int) string {
	digits := strconv.Itoa(n)
	return "/*" + strings.Repeat(" ", max(0, 4-len(digits))) + digits + "*/ "
}

// appendEntry appends f's symbol between before and after, with the LL function in
// its place for GPUs that lack LL128.
func appendEntry(text []byte, before string, f *function, unroll, after string) []byte {
	line := func(f *function) {
		text = appendAll(appendName(appendAll(text, before, "ncclDevFunc_"), f, "_"), "_", unroll, after)
	}
	if f[fieldProto] != "LL128" {
		line(f)
		return text
	}
	text = append(text, ll128Guard...)
	line(f)
	text = append(text, "#else\n"...)
	twin := f.with(fieldProto, "LL")
	line(&twin)
	return append(text, "#endif\n"...)
}

func (t *tables) deviceTable(text []byte, indirectCalls bool) []byte {
	text = slices.Grow(text, 256*len(t.funcs)*len(t.unrolls))
	declaration := "__device__ __attribute__((noinline)) void "
	if indirectCalls {
		declaration = "__device__ void "
	}
	for _, unroll := range t.unrolls {
		for _, f := range t.funcs {
			text = appendEntry(text, declaration, f, unroll, "();\n")
		}
	}
	text = append(text, "\ntypedef void(*ncclDevFuncPtr_t)();\n\n"...)

	var dispatchers []byte
	for _, names := range []struct{ unroll, caller, table string }{{"2", "", ""}, {"4", "4", "_4"}} {
		var funcs []*function
		if slices.Contains(t.unrolls, names.unroll) {
			funcs = t.funcs
		}
		text = appendAll(text, "__device__ ncclDevFuncPtr_t const ncclDevFuncTable", names.table, "[] = {\n")
		for id, f := range funcs {
			text = appendEntry(text, label(id), f, names.unroll, ",\n")
		}
		text = append(text, "nullptr};\n\n"...)
		if !indirectCalls {
			dispatchers = fmt.Appendf(dispatchers, dispatcher, names.caller, names.table, len(funcs))
		}
	}
	return append(text, dispatchers...)
}

func (t *tables) nameTable(text []byte) []byte {
	text = append(text, "#include \"nccl_common.h\"\n#include \"device.h\"\n\nconst char* funcNames[FUNC_INDEX_TOTAL] = {\n"...)
	for _, f := range t.funcs {
		text = appendAll(appendName(append(text, `   "ncclDevFunc_`...), f, "_"), "\",\n")
	}
	for _, typ := range types {
		text = appendAll(text, `   "ncclDevFunc_OneRankReduce_PreMulSum_`, typ, "\",\n")
	}
	return append(text, "};\n"...)
}

func (t *tables) hostTable(text []byte) []byte {
	text = append(text, "#include \"device.h\"\n\nextern int const ncclDevFuncRowToId[] = {\n"...)
	for row := range t.ids {
		text = appendAll(text, label(row), strconv.Itoa(t.ids[t.primary(row)]), ", // ")
		text = append(appendName(text, &t.rows[row], " "), '\n')
	}
	return appendAll(text, strconv.Itoa(len(t.ids)), "};\n")
}

// definitions returns one file for each collective, reduction and type.
func (t *tables) definitions() []sourceFile {
	var files []sourceFile
	members := make(map[string][]*function)
	for _, f := range t.funcs {
		name := definitionFile(f)
		if members[name] = append(members[name], f); len(members[name]) == 1 {
			files = append(files, sourceFile{name, func(text []byte) []byte { return t.define(text, members[name]) }})
		}
	}
	return files
}

func (t *tables) define(text []byte, funcs []*function) []byte {
	text = appendAll(text, "#include \"common.h\"\n#include \"", headerName(funcs[0][fieldColl]), ".h\"\n")
	cxx := cxxType(funcs[0][fieldType])
	for _, unroll := range t.unrolls {
		for _, f := range funcs {
			var guard, end string
			if f[fieldProto] == "LL128" {
				guard, end = ll128Guard, "#endif\n"
			}
			text = appendAll(appendName(appendAll(text, guard, "DEFINE_ncclDevFunc("), f, "_"), "_", unroll,
				", ncclFunc", f[fieldColl], ", Func", f[fieldRedop], ", ", cxx,
				", NCCL_ALGO_", f[fieldAlgo], ", NCCL_PROTO_", f[fieldProto], ", ", unroll, ")\n", end)
		}
	}
	return text
}

func definitionFile(f *function) string {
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
	const format = "#include \"msccl_kernel_impl.h\"\n#include \"nccl_common.h\"\n" +
		"MSCCL_IMPL_KERNEL_ENTRY_FUNC_DEVREDOP_TYPE(%s, %s, false);\n"
	var files []sourceFile
	for _, redop := range mscclRedops {
		for _, typ := range types {
			name := "msccl_kernel_" + redop + "_" + typ + ".cpp"
			files = append(files, sourceFile{name, func(text []byte) []byte { return fmt.Appendf(text, format, redop, cxxType(typ)) }})
		}
	}
	return files
}

// generates reports whether some choice of arguments writes a file of this name.
func (t *tables) generates(name string) bool {
	for row := range t.ids {
		if strings.HasPrefix(name, headerName(t.rows[row][fieldColl])) && name == definitionFile(&t.rows[t.primary(row)]) {
			return true
		}
	}
	return name == deviceTableFile || name == nameTableFile || name == hostTableFile ||
		slices.ContainsFunc(mscclKernels(), func(f sourceFile) bool { return f.name == name })
}
