# objects.rb under allocation tracing, and a list of the extension in ARGV[0].
ObjectSpace.trace_object_allocations_start
load "testdata/objects.rb"
require ARGV.fetch(0)
LINKED = 1000.times.with_object(LinkedList.new) { |index, list| list << "item #{index}" }
