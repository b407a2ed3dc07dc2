# Usage: invoices.rb PORT. A Puma cluster of two workers, not preloaded, formats invoices and compresses them.
%w[puma/cli zlib].each { |name| require name }

Line = Struct.new(:sku, :quantity, :price)
app = lambda do |env|
  id = env["PATH_INFO"][/\d+/].to_i
  lines = Array.new(100 + id % 150) { |i| Line.new("sku-#{(id + i) % 977}", 1 + i % 9, Rational(199 + i, 100)) }
  rows = lines.group_by { |line| line.sku[0, 5] }.flat_map do |group, members|
    members.map { |line| [group, line.sku.upcase, line.quantity.to_s, (line.price * line.quantity).to_s].join(";") }
  end
  [200, { "content-encoding" => "gzip" }, [Zlib.gzip(rows.join("\n"), level: 1)]]
end
configuration = Puma::Configuration.new(config_files: ["-"]) do |c|
  c.bind "tcp://127.0.0.1:#{ARGV.fetch(0)}"
  c.workers 2
  c.threads 2, 2
  c.app app
end
Puma::Launcher.new(configuration, events: Puma::Events.null).run
