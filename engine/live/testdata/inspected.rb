# Objects of many layouts, and Ruby's own description of them. fixture.rb loads
# this file.
class Order
  def initialize
    @customer, @items, @total = +"Ada", Array.new(30) { |i| "item #{i}" }, 12
  end
end
Point = Struct.new(:x, :y)

def build_samples
  wide = Object.new
  40.times { |i| wide.instance_variable_set("@v#{i}", +"v") }
  tagged = +"tagged"
  tagged.instance_variable_set(:@tag, Object.new)
  captured = Order.new
  {
    order: Order.new, wide: wide, tagged: tagged, point: Point.new(+"x", [1]),
    short_string: +"short", long_string: "x" * 5000, array: Array.new(200) { Object.new },
    long_array: Array.new(5000) { Object.new }, small_hash: { name: +"n", "secret #{$$}" => [] },
    large_hash: (1..50).to_h { |i| [i, Object.new] }, proc: proc { captured }, regexp: Regexp.new("a+b"),
    match: "aab".match(/a+/), time: Time.now, range: (+"a")..(+"z"), rational: Rational(2**70, 3),
    extended: Order.new.extend(Comparable), module: Module.new { const_set(:LIMIT, +"limit") },
    queue: Queue.new << Object.new,
  }
end

def describe_samples
  $samples.transform_values do |sample|
    dump = JSON.parse(ObjectSpace.dump(sample))
    references = dump.fetch("references", []) - [dump["class"]]
    { address: dump["address"].hex, class: sample.class.name, bytes: ObjectSpace.memsize_of(sample), references: references.map(&:hex) }
  end
end

$samples = build_samples
