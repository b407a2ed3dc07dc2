# Parses source files and retains the newest syntax trees: allocation bursts of uneven size.
require "ripper"

recent = []
Dir.glob(File.join(RbConfig::CONFIG["rubylibdir"], "**/*.rb")).sort.first(330).each do |path|
  recent << Ripper.sexp(File.read(path, encoding: "UTF-8"))
  recent.shift if recent.size > 20
end
