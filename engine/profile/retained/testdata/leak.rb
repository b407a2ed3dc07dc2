# Writes a traced heap dump to ARGV[0], and prints the class, line, count and
# bytes of the objects that it retains.
require "objspace"

class Order; end
class Receipt < String; end
class Scrap; end

ObjectSpace.trace_object_allocations_start
RETAINED = Array.new(5_000) { Order.new }
RETAINED.concat(Array.new(15_000) { |i| Receipt.new("x" * (i % 900)) })
GC.start
GC.disable
Thread.new { 1_000.times { Scrap.new } }.join
File.open(ARGV[0], "w") { |file| ObjectSpace.dump_all(output: file) }

RETAINED.group_by { |o| [o.class, ObjectSpace.allocation_sourceline(o)] }.each do |origin, objects|
  puts [*origin, objects.size, objects.sum { |o| ObjectSpace.memsize_of(o) }].join(" ")
end
