# Allocates ARGV[1] objects, keeps every 50th as ARGV[0] selects, and prints a line. After a
# byte of input it compacts the heap, prints a line and blocks.
require "date"
require "set"
require "stringio"

class Survivor; end
FINALIZER = proc {}
$kept, $identity = [], {}.compare_by_identity

def allocate(mode)
  case mode
  when "time" then Time.at(1)
  when "mutex" then Mutex.new
  when "stringio" then StringIO.new
  when "date" then Date.new(2020, 1, 1)
  when "set" then Set[+"a"]
  when "queue" then Queue.new << +"a"
  when "generic" then (+"a").tap { |string| string.instance_variable_set(:@value, Survivor.new) }
  when "shared" then ("a" * 100).freeze.byteslice(1..)
  else Survivor.new
  end
end

def retain(mode, object)
  $kept << object
  case mode
  when "identity", "garbage" then $identity[object] = 1
  when "finalizer" then ObjectSpace.define_finalizer(object, FINALIZER)
  when "weak" then ($weak ||= ObjectSpace::WeakMap.new)[object] = object
  when "closure" then $kept << -> { object }
  end
end

def fragment(mode, object_count)
  objects = Array.new(object_count) { allocate(mode) }
  objects.each_with_index { |object, index| retain(mode, object) if index % 50 == 0 }
  objects.clear
end

GC.disable
fragment(ARGV[0], Integer(ARGV[1]))
GC.enable
2.times { GC.start } unless ARGV[0] == "young"
$identity = nil if ARGV[0] == "garbage"
$stdout.syswrite("fragmented\n")
$stdin.sysread(1)
GC.compact
$stdout.syswrite("compacted\n")
$stdin.sysread(1)
