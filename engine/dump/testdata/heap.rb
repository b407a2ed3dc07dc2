# Generates the dump fixtures. It writes a dump that contains garbage and,
# after a leak and a compaction, a second one, and prints the expected GC.stat values.
require "objspace"
ObjectSpace.trace_object_allocations_start

class Tag < String; end

module Audit
  TRAIL = []
  def self.log(count) count.times { TRAIL << Tag.new("x" * 1000) } end
end

def dump(name) File.open(File.join(ARGV[0], name), "w") { |file| ObjectSpace.dump_all(output: file, full: true) } end

Audit.log(300)
$odd = ['a"b.rb', "a\nb.rb"].map { |file| eval("Object.new", nil, file) }
GC.start
GC.disable
# A stale pointer on the machine stack would retain the garbage, so another thread allocates it.
Thread.new { 1000.times { [] }; nil }.join
dump "before"
puts GC.stat[:heap_eden_pages]
GC.enable
GC.start
puts GC.stat[:heap_live_slots]

Audit.log(200)
GC.compact
dump "after"
