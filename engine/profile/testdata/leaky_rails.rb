# A Rails application whose action leaks through the extension leaky.c. Load it into work.rb.
ENV["RAILS_ENV"] = "production"
%w[rails active_record action_controller/railtie action_view/railtie rack/mock tmpdir].each { |name| require name }

class Gallery < Rails::Application
  config.root = Dir.tmpdir
  config.eager_load = false
  config.cache_classes = true
  config.secret_key_base = "0" * 64
  config.logger = Logger.new(nil)
  config.hosts.clear
end
Gallery.initialize!
Gallery.routes.draw { get "/photos/:page", to: "photos#index" }

ActiveRecord::Base.establish_connection(adapter: "sqlite3", database: ":memory:")
ActiveRecord::Base.connection.create_table(:photos) { |table| table.string(:title) && table.text(:caption) }
class Photo < ActiveRecord::Base; end
Photo.insert_all(Array.new(200) { |index| { title: "photo #{index}", caption: "caption " * index } })

class PhotosController < ActionController::Base
  def index
    photos = Photo.offset(params[:page].to_i % 20 * 10).limit(10).to_a
    resize_photos
    20.times { "x" * rand(1000..31_000) } # Garbage that is far larger than the leak.
    render html: helpers.safe_join(photos.map { |photo| helpers.tag.li(photo.caption, title: photo.title) })
  end

  private

  def resize_photos
    params[:count].to_i.times { Leaky.leak(params[:size].to_i) }
  end
end

# Serves requests, of which every period-th leaks count blocks of size bytes.
def serve(request_count, size: 0, count: 0, period: 1)
  client = Rack::MockRequest.new(Gallery)
  request_count.times do |index|
    response = client.get("/photos/#{index}?size=#{size}&count=#{index % period == 0 ? count : 0}")
    raise "status #{response.status}" unless response.ok?
  end
end
serve(100)
