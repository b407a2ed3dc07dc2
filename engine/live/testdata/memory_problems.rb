# Programs with one known memory problem each. The argument selects one. Each
# prints "ready" after its setup, starts at the first line of standard input,
# prints "done" once its problem has developed, and exits at the end of input.
STDOUT.sync = true
KIB = 1024
MIB = 1024 * KIB

def read_clock
  Process.clock_gettime(Process::CLOCK_MONOTONIC)
end

def wait_for_start
  puts "ready"
  STDIN.gets
end

# Sleeps, then blocks until the recorder has sampled the current RSS.
def wait_for_samples(seconds)
  sleep seconds
  puts "sample"
  STDIN.gets
end

# Yields calls_per_second times a second, amid short-lived garbage. It catches
# up after a delay, so the rate does not depend on the machine's load.
def run_at_rate(calls_per_second)
  wait_for_start
  start_time = read_clock
  call_count = 0
  until IO.select([STDIN], nil, nil, 0.05)
    1000.times { Object.new }
    while call_count < (read_clock - start_time) * calls_per_second
      yield call_count
      call_count += 1
      puts "done" if call_count == 6 * calls_per_second
    end
  end
end

def load_c_function(name, *argument_types)
  Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], argument_types, Fiddle::TYPE_UINTPTR_T)
end

$retained = []
case ARGV.fetch(0)
when "ruby_leak"
  run_at_rate(3000) { $retained << "x" * 1000 }
when "growing_strings" # The object count is constant, as in a native leak.
  logs = Array.new(100) { |i| "x" * (i * KIB) }
  line = "x" * (30 * KIB)
  run_at_rate(100) { |call_index| logs[call_index % 100] << line }
when "native_leak"
  require "rubygems" # From 4.0 Fiddle is a gem.
  require "fiddle"
  malloc = load_c_function("malloc", Fiddle::TYPE_SIZE_T)
  memset = load_c_function("memset", Fiddle::TYPE_UINTPTR_T, Fiddle::TYPE_INT, Fiddle::TYPE_SIZE_T)
  run_at_rate(600) { memset.call(malloc.call(5000), 1, 5000) }
when "big_integers" # Their digits are malloc'd, and are not in malloc_objects.
  integer = 1 << 40_000
  run_at_rate(600) { |call_index| $retained << integer + call_index }
when "fiber_stacks"
  run_at_rate(400) { $retained << Fiber.new { Fiber.yield }.tap(&:resume) }
when "page_fragmentation"
  GC.disable
  1_200_000.times { |i| object = Object.new; $retained << object if i % 100 == 0 }
  GC.enable
  4.times { GC.start }
  run_at_rate(1) {}
when "malloc_free"
  strings = Array.new(40_000) { "x" * 1200 }
  strings.each_with_index { |string, i| i % 8 == 0 ? $retained << string : string.clear }
  run_at_rate(1) {}
when "lost_sharing" # The worker frees the garbage between the inherited objects.
  GC.disable
  1_000_000.times { |i| object = Object.new; $retained << object if i % 4 != 0 }
  Process.wait(fork do
    GC.enable
    GC.start
    run_at_rate(1) {}
    exit!(true)
  end)
  exit!(true)
when "spike"
  wait_for_start
  wait_for_samples(2)
  ("x" * (48 * MIB)).tap { wait_for_samples(0.5) }.clear
  sleep 1
  puts "done"
  STDIN.read
when "healthy" # Its cache is full, and replaces one entry a call.
  $retained = Array.new(2000) { "x" * 300 }
  run_at_rate(1000) do |call_index|
    $retained[call_index % 2000] = "x" * 300
    20.times { Object.new }
  end
else
  abort "unknown program #{ARGV[0]}"
end
