# A Ruby that does as a test says and tells what it knows of itself. Each line
# of input is Ruby code, and is answered with its value as a line of JSON.
require "json"
require "objspace"

STDOUT.sync = true
STAT = GC.stat
POOLS = GC.respond_to?(:stat_heap) ? GC.stat_heap.values : []
RESTING = "\"resting\"\n".freeze
BUFFER = String.new(capacity: 64)

def take_stats
  GC.stat(STAT)
  i = -1
  GC.stat_heap(i, POOLS[i]) while (i += 1) < POOLS.size
end

# Takes its statistics and waits for a byte without allocating in between. The
# first round fills the call caches, which are objects too.
def rest
  GC.disable
  2.times do
    take_stats
    STDOUT.syswrite(RESTING)
    STDIN.sysread(1, BUFFER)
  end
  { stat: STAT, pools: POOLS }
end

# Fills every pool with objects of every age, some of them dead.
def populate
  $kept = []
  5.times do |round|
    [0, 30, 100, 250, 500].each { |size| 2000.times { |i| s = "x" * size; $kept << s if i % 3 == 0 } }
    $kept << Array.new(300) { [Object.new, {}, /a/.match("a"), proc {}] }
    GC.start(full_mark: round == 1)
  end
  $kept.first(50).each { |old| old.instance_variable_set(:@young, +"young") }
  nil
end

# Collects about rate times a second by allocating, as a real program does.
def churn(cycles, rate)
  due = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  cycles.times do
    count = GC.count
    1000.times { Object.new } while GC.count == count
    due += 1.0 / rate
    sleep [due - Process.clock_gettime(Process::CLOCK_MONOTONIC), 0.5 / rate].max
  end
end

# Calls a function of libc that takes one word.
def libc(name, argument)
  require "rubygems" # From 4.0 Fiddle is a gem.
  require "fiddle"
  Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], [Fiddle::TYPE_VOIDP], Fiddle::TYPE_INT).call(argument)
end

# Calls a function that returns a struct through a pointer: the first argument on x86-64,
# and on arm64 x8, which Fiddle cannot set.
def call_struct_function(name, result)
  return libc(name, result) unless RUBY_PLATFORM.start_with?("aarch64")

  require "fiddle"
  call = ->(address, *arguments) { Fiddle::Function.new(address, arguments.map { Fiddle::TYPE_VOIDP }, Fiddle::TYPE_VOIDP).call(*arguments) }
  code = call.(Fiddle::Handle::DEFAULT["mmap"], 0, 8, 3, 0x22, -1, 0) # PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS
  code[0, 8] = [0xaa0003e8, 0xd61f0020].pack("L*") # mov x8, x0; br x1
  call.(Fiddle::Handle::DEFAULT["mprotect"], code, 8, 5) # PROT_READ | PROT_EXEC
  call.(code.to_i, result, Fiddle::Handle::DEFAULT[name])
end

def mallinfo2
  info = "\0" * 80
  call_struct_function("mallinfo2", info)
  _, _, _, _, mapped, _, _, used, free = info.unpack("Q*")
  { used: used + mapped, free: free }
end

# Leaves malloc with much free memory between a few survivors, in five arenas. The threads
# never exit: an exit flushes malloc's thread cache, and can follow a join by 3 seconds.
def spike
  fill = lambda do
    strings = Array.new(12_000) { |i| "x" * (i % 7 == 0 ? 700 : 3000) }
    ($survivors ||= []).concat(strings.each_slice(40).map(&:first))
    strings
  end
  gate, idle = Queue.new, Queue.new
  threads = Array.new(4) { Thread.new { strings = fill.call; gate.pop; strings.clear; idle.pop } }
  Thread.pass until gate.num_waiting == threads.size
  strings = fill.call
  $mapped = "y" * (40 << 20)
  gate.close
  Thread.pass until idle.num_waiting == threads.size
  strings.clear
  GC.start
end

while (line = STDIN.gets)
  puts JSON.generate([eval(line, TOPLEVEL_BINDING)])[1..-2]
end
