# Programs whose profiles are known. Each line of input is evaluated.
require "json"
require "io/wait"
$stdout.sync = true

def cpu_time
  Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
end

def timed
  start = cpu_time
  yield
  cpu_time - start
end

# Before 3.1 Ruby does not time its collector, so only collect does.
TIMED = GC.stat.key?(:time)
$collected = 0.0

def gc_time
  TIMED ? GC.stat(:time) / 1e3 : $collected
end

def collect(full)
  $collected += timed { GC.start(full_mark: full) }
end

# Repeats a block until a line comes. It waits for one before it begins, so that
# a profile holds nothing else, and then prints what it has measured.
def measure(facts = {})
  puts "ready"
  $stdin.gets
  rounds, collector, cycles, objects = 0, gc_time, GC.count, GC.stat(:total_allocated_objects)
  start = Time.now
  cpu = timed { (yield; rounds += 1) until $stdin.wait_readable(0) }
  puts JSON.generate(facts.merge(
    wall: Time.now - start, rounds: rounds, cpu: cpu, collector: gc_time - collector, cycles: GC.count - cycles,
    objects: GC.stat(:total_allocated_objects) - objects
  ))
  $stdin.gets
end

def makes_much(count)
  Object.new while (count -= 1) >= 0
end

def makes_little(count, spins)
  while (count -= 1) >= 0
    Object.new
    spin = spins
    nil while (spin -= 1) > 0
  end
end

# makes_much allocates nine objects in ten, and takes a tenth of the time. It
# alternates with makes_little after each burst of objects. Bursts that vary
# cannot alias with the heap's pages, as constant ones can.
def lopsided(burst, vary: false)
  spins = 100
  20.times do
    much = timed { makes_much(90_000) }
    little = timed { makes_little(2000, spins) } * 5
    spins = (spins * (9 * much / little)**0.3).ceil
  end
  facts, turns = { much: 0.0 }, [9000 / burst, 1].max
  measure(facts) do
    turns.times do
      ninth = vary ? burst / 18 + rand(burst / 9) : burst / 9
      turns == 1 ? facts[:much] += timed { makes_much(9 * ninth) } : makes_much(9 * ninth)
      makes_little(ninth, spins)
    end
  end
end

def churns(ring)
  GC.disable unless TIMED
  ring.size.times { |i| ring[i] = [Object.new] }
  collect(false) unless TIMED
end

def computes(count)
  nil while (count -= 1) > 0
end

# Only churns causes collections, and they take a large share of the time.
def collecting
  ring = Array.new(20_000)
  measure { churns(ring); computes(100_000) }
end

def majors; collect(true); end
def minors; 3.times { collect(false) }; end

def explicit
  facts, _kept = { much: 0.0 }, Array.new(300_000) { [] }
  measure(facts) { before = gc_time; majors; facts[:much] += gc_time - before; minors }
end

def tight
  measure { makes_much(100_000) }
end

# Each thread lives for about 10 ms, as one that serves a request may. The CPU time
# that is measured is only that of starting them.
def requests
  measure { Thread.new { makes_much(150_000) }.join }
end

def calls_kernel(zeros, buffer)
  zeros.sysread(1 << 20, buffer)
end

def reading
  zeros, buffer = File.open("/dev/zero"), +""
  measure { 10.times { calls_kernel(zeros, buffer) }; computes(10_000) }
end

def naps; sleep; end
def locks(mutex); mutex.lock; end

# One thread sleeps, one waits for a Mutex, and two compete for the GVL.
def contending
  mutex = Mutex.new.lock
  [Thread.new { naps }, Thread.new { locks(mutex) }].each { |thread| Thread.pass until thread.stop? }
  rival = Thread.new { loop { computes(100_000) } }
  # This priority quadruples the time slice. At each switch, no thread is in the GVL's
  # queue for as long as the operating system takes to schedule one.
  rival.name, rival.priority = "rival", 2
  measure { computes(100_000) }
end

# Works in threads that start later and end soon.
def briefly
  measure { Thread.new { churns(Array.new(5000)) }.join }
end

# Forks a worker that repeats a block for as long as this process lives.
def worker
  master = $$
  fork do
    yield while Process.ppid == master
    exit!
  end
end

# Makes as many bytes of slots in each pool, while a rare large object leaves
# most of its pages unused.
X = "x"
def small_strings; 1600.times { X * 8 }; end
def medium_strings; 400.times { X * 120 }; end
def huge_strings; 100.times { X * 600 }; end
def rare_string; X * 50; end

def sizes
  measure { small_strings; medium_strings; huge_strings; rare_string; computes(50_000) }
end

class Major; end
class Minor; end
class Wide
  def initialize
    @a = @b = @c = @d = @e = @f = @g = @h = @i = @j = @k = @l = nil
  end
end

# Allocates Major and another class 3:1, exactly periodically.
def makes_mix(other)
  Major.new; Major.new; Major.new; other.new
end

# much is the fraction of the slot bytes that Major has.
def mixed(other)
  require "objspace"
  other.new # The first instance determines the pool of the later ones.
  sizes = [Major, other].map { |klass| ObjectSpace.dump(klass.new)[/"slot_size":(\d+)/, 1]&.to_i || 40 }
  measure(much: 3.0 * sizes[0] / (3 * sizes[0] + sizes[1])) { 5000.times { makes_mix(other) } }
end

def descend(depth, &block)
  return yield if depth <= 0

  depth % 12 == 0 ? [1].map { descend(depth - 3, &block) } : descend(depth - 1, &block)
end

# Computes under a stack of 100 frames.
def deep
  descend(91) { measure(frames: caller_locations.size + 4) { computes(100_000) } }
end

# Returns the seconds until epoll_wait timed out. Fiddle must be loaded.
def time_epoll_wait(milliseconds)
  call_libc = lambda do |name, *args|
    Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], args.map { Fiddle::TYPE_VOIDP }, Fiddle::TYPE_INT).call(*args)
  end
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  result = call_libc.("epoll_wait", call_libc.("epoll_create1", 0), Fiddle::Pointer.malloc(16), 1, milliseconds)
  raise "epoll_wait returned #{result}" unless result == 0

  Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
end

# Blocks in IO#write, sleep, IO.select and Timeout while a child sends SIGWINCH.
# Returns the bytes that the child read, and whether each wait lasted its timeout.
def block_under_signals(timeout = 0.05)
  reader, writer = IO.pipe
  writer.nonblock = false
  parent = $$
  child = fork do
    writer.close
    size = 0
    while (chunk = reader.read(1 << 16))
      size += chunk.size
      Process.kill(:WINCH, parent)
      sleep 0.002
    end
    exit!(size >> 16)
  end
  writer.write("x" * (1 << 20))
  writer.close
  size = Process.wait2(child).last.exitstatus << 16
  sender = fork { (Process.kill(:WINCH, parent); sleep 0.005) while Process.ppid == parent; exit! }
  idle, _writer = IO.pipe
  waits = [-> { sleep timeout }, -> { IO.select([idle], nil, nil, timeout) }, -> { Timeout.timeout(timeout) { sleep } rescue nil }]
  [size] + waits.map do |wait|
    start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    wait.call
    Process.clock_gettime(Process::CLOCK_MONOTONIC) - start >= timeout
  end
ensure
  Process.kill(:KILL, sender) if sender
end

while (line = $stdin.gets)
  eval(line)
end
