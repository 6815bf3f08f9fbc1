// The goroutine baseline. README.md defines the workloads.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

const (
	tasks      = 100
	stepsPerMs = 750_000
	page       = 4096
	pages      = 256
	body       = "Hello, World!"
	response   = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\n" + body
)

// A workload returns its timed span and any extra JSON fields.
var workloads = map[string]func(n int) (time.Duration, string){
	"spawn": spawn, "yield": yield, "pingpong": pingpong, "mpmc": mpmc, "mutex": mutex,
	"skynet": skynet, "parked": parked, "sleep": sleep, "file": file, "echo": echo,
	"select": selects, "cpu": cpu, "steal": steal, "tail": tail,
	"wakers_50": wakers(50), "wakers_500": wakers(500), "wakers_5000": wakers(5000),
	"blocked":    stall(nanosleep(syscall.Syscall)),
	"rawblocked": stall(nanosleep(syscall.RawSyscall)),
	"hog":        stall(spin),
	"http":       plainHTTP, "gateway": gateway, "nethttp": netHTTP,
}

func main() {
	if len(os.Args) < 4 || workloads[os.Args[1]] == nil {
		log.Fatal("usage: go-peer WORKLOAD PROCS N [--backend ADDRESS]")
	}
	name, procs, n := os.Args[1], must(strconv.Atoi(os.Args[2])), must(strconv.Atoi(os.Args[3]))
	runtime.GOMAXPROCS(procs)
	// The main goroutine is an ordinary task once initialisation is over.
	span, extras := workloads[name](n)
	fmt.Printf(`{"peer":"go","workload":%q,"procs":%d,"n":%d,"ns_per_op":%.1f%s}`+"\n",
		name, procs, n, per(span, n), extras)
}

func spawn(n int) (time.Duration, string) {
	var count atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	wg.Add(n)
	for range n {
		go func() { count.Add(1); wg.Done() }()
	}
	wg.Wait()
	check(int(count.Load()), n)
	return time.Since(start), ""
}

func yield(n int) (time.Duration, string) {
	start := time.Now()
	check(fanOut(tasks, func(int) (count int) {
		for range n / tasks {
			runtime.Gosched()
			count++
		}
		return
	}), n)
	return time.Since(start), ""
}

func pingpong(n int) (time.Duration, string) {
	ping, pong := make(chan int), make(chan int)
	start := time.Now()
	go func() {
		for v := range ping {
			pong <- v + 1
		}
	}()
	v := 0
	for range n {
		ping <- v
		v = <-pong
	}
	close(ping)
	check(v, n)
	return time.Since(start), ""
}

func mpmc(n int) (time.Duration, string) {
	ch := make(chan int, 128)
	start := time.Now()
	check(fanOut(8, func(id int) (sum int) {
		for i := range n / 4 {
			if id < 4 {
				ch <- i*4 + id
			} else {
				sum += <-ch
			}
		}
		return
	}), n*(n-1)/2)
	return time.Since(start), ""
}

func selects(n int) (time.Duration, string) {
	var from [4]chan int
	start, sum := time.Now(), 0
	for id := range from {
		ch := make(chan int, 128)
		from[id] = ch
		go func() {
			for i := range n / 4 {
				ch <- i*4 + id
			}
		}()
	}
	for range n {
		var v int
		select {
		case v = <-from[0]:
		case v = <-from[1]:
		case v = <-from[2]:
		case v = <-from[3]:
		}
		sum += v
	}
	check(sum, n*(n-1)/2)
	return time.Since(start), ""
}

func cpu(n int) (time.Duration, string) {
	threads := make([]int, n)
	start := time.Now()
	fanOut(n, func(id int) int {
		sink.Store(burn(20 * stepsPerMs))
		threads[id] = status("Threads:")
		return 0
	})
	return time.Since(start), fmt.Sprintf(`,"peak_threads":%d`, slices.Max(threads))
}

func steal(n int) (time.Duration, string) {
	var ready, gate, done sync.WaitGroup
	procs := runtime.GOMAXPROCS(1)
	ready.Add(8)
	gate.Add(1)
	for range 8 {
		done.Go(func() { ready.Done(); gate.Wait(); sink.Store(burn(n / 8 * stepsPerMs)) })
	}
	ready.Wait()
	runtime.GOMAXPROCS(procs)
	start := time.Now()
	gate.Done()
	done.Wait()
	return time.Since(start), ""
}

func wakers(ms int) func(int) (time.Duration, string) {
	period, rounds := time.Duration(ms)*time.Millisecond, max(2, 1000/ms)
	return func(n int) (time.Duration, string) {
		var ready, gate, done sync.WaitGroup
		ready.Add(n)
		gate.Add(1)
		before := memory()
		for i := range n {
			done.Go(func() {
				ready.Done()
				gate.Wait()
				time.Sleep(period * time.Duration(i+1) / time.Duration(n))
				for range rounds {
					time.Sleep(period)
				}
			})
		}
		ready.Wait()
		cpu, start := cpuTime(), time.Now()
		gate.Done()
		time.Sleep(period * time.Duration(rounds) * 3 / 4)
		grown := memory() - before
		done.Wait()
		return time.Since(start), fmt.Sprintf(`,"cpu_ns":%.1f,"bytes_per_task":%d`,
			per(cpuTime()-cpu, n*(rounds+1)), grown/n)
	}
}

func mutex(n int) (time.Duration, string) {
	var mu sync.Mutex
	count := 0
	start := time.Now()
	fanOut(tasks, func(int) int {
		for range n / tasks {
			mu.Lock()
			count++
			mu.Unlock()
		}
		return 0
	})
	check(count, n)
	return time.Since(start), ""
}

func skynet(n int) (time.Duration, string) {
	start := time.Now()
	check(subtree(0, n), n*(n-1)/2)
	return time.Since(start), ""
}

func subtree(first, size int) (sum int) {
	if size == 1 {
		return first
	}
	sums := make(chan int, 10)
	for i := range 10 {
		go func() { sums <- subtree(first+i*size/10, size/10) }()
	}
	for range 10 {
		sum += <-sums
	}
	return
}

func parked(n int) (time.Duration, string) {
	var ready, done sync.WaitGroup
	var count atomic.Int64
	gate := make(chan struct{})
	ready.Add(n)
	done.Add(n)
	before, start := memory(), time.Now()
	for range n {
		go func() {
			ready.Done()
			<-gate
			count.Add(1)
			done.Done()
		}()
	}
	ready.Wait()
	park := time.Since(start)
	grown := memory() - before
	check(int(count.Load()), 0)
	start = time.Now()
	close(gate)
	done.Wait()
	wake := time.Since(start)
	check(int(count.Load()), n)
	return park + wake, fmt.Sprintf(`,"bytes_per_task":%d,"park_ns":%.1f,"wake_ns":%.1f`,
		grown/n, per(park, n), per(wake, n))
}

func sleep(n int) (time.Duration, string) {
	late := slices.Repeat([]time.Duration{-1}, n)
	var wg sync.WaitGroup
	wg.Add(n)
	cpu, start := cpuTime(), time.Now()
	for i := range n {
		go func() {
			nap, t := time.Duration(1+(i*2654435761>>16)%100)*time.Millisecond, time.Now()
			time.Sleep(nap)
			late[i] = time.Since(t) - nap
			wg.Done()
		}()
	}
	wg.Wait()
	span, cpu := time.Since(start), cpuTime()-cpu
	slices.Sort(late)
	if late[0] < 0 {
		log.Fatal("a task woke early or never")
	}
	return span, fmt.Sprintf(`,"p50_late_us":%d,"p99_late_us":%d,"cpu_ns":%.1f`,
		late[n/2].Microseconds(), late[n*99/100].Microseconds(), per(cpu, n))
}

// stall watches a 1 ms ticker while another task holds its thread for n ms.
func stall(hold func(time.Duration)) func(int) (time.Duration, string) {
	return func(n int) (time.Duration, string) {
		var held atomic.Int64
		begin, want := make(chan struct{}), time.Duration(n)*time.Millisecond
		go func() {
			<-begin
			start := time.Now()
			hold(want)
			held.Store(int64(time.Since(start)))
		}()
		var worst time.Duration
		for tick, last := 0, time.Now(); held.Load() == 0; tick++ {
			if tick == 20 {
				close(begin)
			}
			time.Sleep(time.Millisecond)
			now := time.Now()
			worst, last = max(worst, now.Sub(last)), now
		}
		span := time.Duration(held.Load())
		if span < want {
			log.Fatal("the stall ended early")
		}
		return span, fmt.Sprintf(`,"worst_gap_ms":%.2f`, worst.Seconds()*1e3)
	}
}

func file(n int) (time.Duration, string) {
	f := must(os.CreateTemp("", "peer"))
	os.Remove(f.Name())
	for p := range pages {
		must(f.Write(bytes.Repeat([]byte{byte(p)}, page)))
	}
	buf := make([]byte, page)
	start := time.Now()
	for i := range n {
		must(f.ReadAt(buf, int64(i%pages*page)))
		check(int(buf[page-1]), i%pages)
	}
	return time.Since(start), ""
}

// fanOut runs k tasks and sums their results.
func fanOut(k int, task func(id int) int) int {
	var sum atomic.Int64
	var wg sync.WaitGroup
	for id := range k {
		wg.Go(func() { sum.Add(int64(task(id))) })
	}
	wg.Wait()
	return int(sum.Load())
}

// nanosleep takes syscall.Syscall, which tells the scheduler, or syscall.RawSyscall, which does not.
func nanosleep(call func(trap, a, b, c uintptr) (uintptr, uintptr, syscall.Errno)) func(time.Duration) {
	return func(d time.Duration) {
		remaining = syscall.NsecToTimespec(int64(d))
		ts := uintptr(unsafe.Pointer(&remaining))
		for err := syscall.EINTR; err == syscall.EINTR; {
			_, _, err = call(syscall.SYS_NANOSLEEP, ts, ts, 0)
		}
	}
}

var (
	remaining syscall.Timespec // Global, so that its address is stable.
	sink      atomic.Uint64
)

func burn(steps int) uint64 {
	x := uint64(1)
	for range steps {
		x ^= x << 7
		x ^= x >> 9
	}
	return x
}

func spin(d time.Duration) {
	for start := time.Now(); time.Since(start) < d; {
		sink.Store(burn(stepsPerMs))
	}
}

// memory is VmRSS + VmPTE in bytes.
func memory() int { return (status("VmRSS:") + status("VmPTE:")) * 1024 }

func status(field string) int {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), field)
	return must(strconv.Atoi(strings.Fields(rest)[0]))
}

func cpuTime() time.Duration {
	var u syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func per(d time.Duration, n int) float64 { return float64(d) / float64(n) }

func check(got, want int) {
	if got != want {
		log.Fatalf("wrong result: got %d, want %d", got, want)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
