# Evaluates each line of input, and answers with the pauses that gc_events.c recorded, in
# Base64. The collector is disabled in between, so every pause belongs to one line.
require ARGV.fetch(0)
STDOUT.sync = true
RETAINED = Array.new(20_000) { |i| [i.to_s] }

def allocate(count)
  count.times { |i| RETAINED[i % RETAINED.size] = [i.to_s] }
end

# Runs a major collection with incremental marking and lazy sweeping. Marking is divided
# into steps only if pages have free slots.
def collect_incrementally
  $survivors = Array.new(40_000) { [] }.each_slice(50).map(&:first)
  GC.start
  GC.start(immediate_mark: false, immediate_sweep: false)
  allocate(40_000)
end

# Leaves objects to move. One with an id or a generic instance variable calls malloc when it does.
def compact
  kept = Array.new(4000) { |i| i.to_s.tap { |s| s.instance_variable_set(:@id, s.object_id) if i % 80 == 0 } }
  kept = kept.each_slice(20).map(&:first)
  GC.compact
  kept
end

def run_mixed_workload
  Array.new(6) { Thread.new { 3.times { allocate(8000); Thread.pass } } }.each(&:join)
  Thread.new { Thread.new { collect_incrementally }.join }.join
  Process.wait(fork { 3.times { GC.start }; exit! })
  GC.start(full_mark: false)
  compact
  if GC.respond_to?(:auto_compact=)
    GC.auto_compact = true
    collect_incrementally
    GC.auto_compact = false
  end
  if GC.respond_to?(:config)
    GC.config(rgengc_allow_full_mark: false)
    allocate(150_000)
    GC.config(rgengc_allow_full_mark: true)
  end
  allocate(40_000)
end

module Caller
  def self.collect_first
    GC.start
  end

  def self.collect_second
    GC.start
  end
end

while (line = STDIN.gets)
  GC.enable
  eval(line)
  GC.disable
  puts [take_pauses].pack("m0")
end
