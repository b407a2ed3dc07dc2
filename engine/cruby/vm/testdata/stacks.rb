# Evaluates each line of its input. `hold` prints its own backtrace, and stands
# still until it is sent a line.
require "json"
$stdout.sync = true

def hold
  puts JSON.generate(caller_locations(0).map { |l| { label: l.label, path: l.path, line: l.lineno } }); $stdin.gets
end

module Outer
  module Mixin
    def mixed
      [1].each { [2].map { yield } }
    end

    def shared
      yield
    end
    module_function :shared
  end

  class Walker
    include Mixin

    def self.start(depth)
      new.descend(depth)
    end

    # Each round passes through another kind of frame.
    def descend(depth)
      return hold if depth == 0

      deeper = proc { descend(depth - 1) }
      case depth % 12
      when 0 then mixed(&deeper)
      when 1 then 1.times(&deeper)
      when 2 then { a: 1 }.each_pair(&deeper)
      when 3 then (1..1).each_with_index.map(&deeper)
      when 4 then Mixin.shared { shared(&deeper) }
      when 5 then matching(&deeper)
      when 6 then rescuing(&deeper)
      when 7 then eval("deeper.call", binding, "evaluated.rb", 40)
      when 8 then defined_by_block(&deeper)
      when 9 then tap(&deeper)
      when 10 then Class.new { def größe; yield; end }.new.größe(&deeper)
      when 11 then long(&deeper)
      end
    end

    def matching
      "text" =~ /e/
      "a".gsub(/a/) { yield }
    end

    def rescuing
      raise "on purpose"
    rescue
      yield
    end

    define_method(:defined_by_block) { |&block| block.call }

    # Its lines fill several blocks of the index.
    class_eval "def long\n#{"x = Object.new\n" * 400}yield\nend", "long.rb", 1
  end
end

puts "ready"
while (line = $stdin.gets)
  eval(line, TOPLEVEL_BINDING, "input.rb", 1)
end
