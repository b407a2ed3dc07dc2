# Renders pages and retains a log entry for each: a memory leak.
require "erb"

page = ERB.new("<ul><% items.each do |name, price| %><li><%= ERB::Util.h(name) %>: <%= format('%.2f', price) %></li><% end %></ul>")
render = eval("->(items) { #{page.src.lines.drop(1).join} }")
trail = []
30_000.times do |request|
  html = render.call(Array.new(10 + request % 17) { |i| ["item <#{i}>", i * 1.5] })
  trail << [request, html[0, 40].upcase, "user #{request % 300}"]
end
