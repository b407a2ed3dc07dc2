# Loads the program in ARGV[0], writes ObjectSpace.dump_all and the names that
# reflection gives to the directory ARGV[1], prints a line and blocks.
require "objspace"
program, directory = ARGV.shift(2)
load program

# Reflection allocates, so it runs in a child, whose addresses are the same.
def write_names(path)
  methods = %i[instance_variables instance_variable_get to_s].to_h { |name| [name, Kernel.instance_method(name)] }
  address = ->(object) { methods[:to_s].bind_call(object)[/0x\h+(?=>\z)/] }
  File.open(path, "w") do |file|
    add = lambda do |owner, label, value|
      case value
      when Integer, Float, Symbol, true, false, nil then next
      else file.puts "#{owner ? address.(owner) : 0} #{address.(value)} #{label}"
      end
    end
    ObjectSpace.each_object(Object).to_a.each do |object|
      methods[:instance_variables].bind_call(object).each do |name|
        add.(object, ".#{name}", methods[:instance_variable_get].bind_call(object, name))
      end
      case object
      when Module
        Module.instance_method(:constants).bind_call(object, false).each do |name|
          add.(object, "::#{name}", object.const_get(name, false)) if !object.autoload?(name, false) && object.const_defined?(name, false)
        end
        object.class_variables(false).each { |name| add.(object, ".#{name}", object.class_variable_get(name)) }
      when Struct
        object.each_pair { |name, value| add.(object, ".#{name}", value) }
      end
    end
  end
end

# Each step runs twice, so that the second round creates no call caches. What is on
# the stack during the dump stays referenced afterwards.
$stdout.sync = true
require "fiber" if RUBY_VERSION < "3.1"
File.write("#{directory}/dumping.txt", "#{Thread.current} #{Fiber.current}")
$path, $messages = "#{directory}/dump.json".freeze, ["", "ready\n"]
2.times do |round|
  Process.wait(fork { $VERBOSE = nil; write_names("#{directory}/names.txt") if round == 1; exit! })
  $options = { output: File.open($path, "w") }
  GC.enable
  GC.start
  GC.disable
  round == 0 ? ObjectSpace.dump(self, **$options) : ObjectSpace.dump_all(**$options)
  $options[:output].close
  $stdout.syswrite($messages[round])
  $stdin.sysread(round)
end
