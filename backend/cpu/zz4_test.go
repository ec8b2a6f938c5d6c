package cpu_test
import ("fmt";"os";"time";"slices";"strings";"strconv";"reflect"
 "github.com/weft-ml/weft/backend/cpu"
 "github.com/weft-ml/weft/backend/cpu/internal/simd"
 "github.com/weft-ml/weft/ops"
 "github.com/weft-ml/weft/internal/training/bench")
func setK(v string){ k:=reflect.ValueOf(&simd.K).Elem(); k.SetZero(); for _,p:=range strings.Split(v,","){ if n,x,ok:=strings.Cut(p,"=");ok{ i,_:=strconv.Atoi(x); k.FieldByName(n).SetInt(int64(i))}}}
// ab workload rounds steps variants...
func init(){ modes["ab"]=func(){
 w:=bench.Workloads[slices.IndexFunc(bench.Workloads,func(w bench.Workload)bool{return w.Name==os.Args[1]})]
 rounds,_:=strconv.Atoi(os.Args[2]); steps,_:=strconv.Atoi(os.Args[3]); vs:=os.Args[4:]
 var ts []*bench.Trial; var devs []*ops.Device; times:=make([][]float64,len(vs))
 for _,v:=range vs{ setK(v); d:=ops.NewDevice(cpu.New()); t,_:=w.Prepare(d); t.Step(); t.Step(); ts=append(ts,t); devs=append(devs,d)}
 for range rounds{ for i,v:=range vs{ setK(v); if steps>1 {ts[i].Step()}; for range steps{t0:=time.Now(); ts[i].Step(); times[i]=append(times[i],time.Since(t0).Seconds()*1e3)}}}
 for i,v:=range vs{ slices.Sort(times[i]); fmt.Printf("%s %-28s %.3f %.3f\n",w.Name,v,times[i][len(times[i])/2],times[i][len(times[i])/10])
  setK(v); r,_:=devs[i].Profile(func()error{ for range 2+2*steps{ts[i].Step()}; return nil}); fmt.Fprintln(os.Stderr,"==",w.Name,v); for _,x:=range r{fmt.Fprintln(os.Stderr,x)}}
}}
