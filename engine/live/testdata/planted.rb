# Every collection marks ARGV[0] Kept objects in one Array, and frees 3,000 Dropped
# objects. ARGV[1] "lazy" selects incremental marking and lazy sweeping.
class Kept; end
class Dropped; end

$kept = Array.new(Integer(ARGV[0])) { Kept.new }
is_immediate = ARGV[1] != "lazy"
4.times { GC.start }
GC.disable if is_immediate
puts "ready"
STDOUT.flush
loop do
  3000.times { Dropped.new }
  20.times { IO.pipe.each(&:close) } # The sweep turns an IO into a zombie.
  count = GC.count
  GC.start(immediate_mark: is_immediate, immediate_sweep: is_immediate)
  Object.new until is_immediate || GC.latest_gc_info(:state) == :none || GC.count > count + 1
  sleep 0.005
end
