# A heap with every type of object, and with each kind of named reference.
%w[date erb json optparse set stringio strscan weakref yaml zlib].each { |name| require name }

# Returns the only instance of a new class, so that a test can find it by name.
def new_marker(name)
  Object.const_set(name, Class.new).new
end

class Row
  def initialize(index, field_count)
    @title = "row #{index}"
    field_count.times { |field| instance_variable_set("@field#{field}", [index, "x" * (field * 20)]) }
  end
end

class Shuffled
  def initialize(index)
    (0...8).to_a.shuffle(random: Random.new(index)).each { |field| instance_variable_set("@field#{field}", +"v") }
  end
end

Pair = Struct.new(:left, :right)
Wide = Struct.new(*("a".."z").map(&:to_sym))

module Registry
  @@settings = { retries: +"3" }
  @entries = { tenant: new_marker(:SymbolKey), "account" => new_marker(:LiteralKey) }
  @entries["s3cr3t-#{Process.pid}"] = new_marker(:SecretKey)
  @entries["s3cr3t_#{Process.pid}".to_sym] = new_marker(:SecretSymbolKey)
  @entries[new_marker(:ObjectKey)] = 1
  LIST = [1, nil, new_marker(:Element)]

  text, numbers = "y" * 5000, Array.new(500) { |index| index.to_s }
  SAMPLES = Array.new(400) do |index|
    [
      Row.new(index, index % 9), Shuffled.new(index), Pair.new(+"l", index), Wide.new(*numbers.first(26)),
      text[index..], numbers[(index % 400)..], "z".encode("UTF-16LE") * index, "dynamic#{index}".to_sym,
      (0...(index % 20)).to_h { |key| ["k#{key}", [key]] }.tap { |hash| hash.delete("k1") },
      Hash.new { |_, key| key }, {}.compare_by_identity.tap { |hash| hash[+"k"] = +"v" },
      (+"tagged").tap { |string| string.instance_variable_set(:@tag, [index]) },
      2**(64 + index % 100), 1e300 + index, Rational(index, 7), Complex(index, 1e300), (+"a")..(+"b"),
      /r#{index}/.match("r#{index}"), Time.at(index), Date.new(2020, 1, 1), Set[+"e"], StringIO.new(+"io"),
      StringScanner.new("s"), [1].each, method(:puts), RuntimeError.new("e"), WeakRef.new(text), Mutex.new
    ].select.with_index { |_, kind| index < 100 || kind < 12 }
  end
end

$global = new_marker(:Global)

def new_closure
  buffer = new_marker(:ClosureLocal)
  -> { buffer }
end
CLOSURE = new_closure

def block_with_local(queue)
  frame_local = new_marker(:FrameLocal)
  queue << true
  sleep
  frame_local
end
started = Queue.new
Thread.new do
  Thread.current.name = "worker"
  Thread.current[:context] = new_marker(:FiberLocal)
  Thread.current.thread_variable_set(:session, new_marker(:ThreadVariable))
  block_with_local(started)
end.then { |thread| started.pop && (Thread.pass until thread.stop?) }

def yield_with_local
  in_fiber = new_marker(:SuspendedLocal)
  Fiber.yield
  in_fiber
end
FIBER = Fiber.new { yield_with_local }.tap(&:resume)

def new_finalizer
  captured = new_marker(:FinalizerLocal)
  proc { captured }
end
FINALIZED = Object.new.tap { |object| ObjectSpace.define_finalizer(object, new_finalizer) }

# Enough calls for a JIT compiler to compile the methods.
100.times { |index| YAML.load(JSON.generate("index" => index)) && ERB.new("<%= 1 %>").result }
