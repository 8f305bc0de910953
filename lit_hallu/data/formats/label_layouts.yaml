# Label files that hold a record for each image or each box. Paths are JMESPath (record_layouts.py). Every layout that
# fits a file applies, and the first to give a field wins:
#   photo    a path from the file's folder
#   shown    names; objects with a name and `bbox` (left, top, width, height) or `corners`; or lists of those fields.
#            null where the photo may not have been labelled
#   absent   the classes that were checked and are not there, if the others are unknown
layouts:
  - name: Open Images, whose classes are named in class-descriptions*.csv
    has: [image_id, label_name, confidence]
    fields:
      shown: "[@][?to_number(confidence) > `0`].label_name"
      absent: "[@][?to_number(confidence) == `0`].label_name"
  - name: a row for each box, as TensorFlow's and Roboflow's CSV have
    has: [xmin, ymin, xmax, ymax]
    when: class || label || class_name || category || name
    fields:
      shown: "[{name: class || label || class_name || category || name, corners: [xmin, ymin, xmax, ymax]}][?name]"
  - name: Visual Genome's objects and scene graphs, in which a few names are numbers
    has: [objects]
    when: objects[0].names || objects[0].w
    fields:
      image_id: id
      shown: "objects[].{name: names[0] || name, bbox: w && [x, y, w, h]} | [?name && to_number(name) == null]"
  - name: Visual Genome's attributes
    has: [attributes]
    when: attributes[0].names || attributes[0].w
    fields:
      shown: "attributes[].{name: names[0] || name, bbox: w && [x, y, w, h]} | [?name && to_number(name) == null]"
  - name: GQA's scene graphs
    has: [objects]
    when: objects.*.name
    fields: {shown: "objects.*.{name: name, bbox: w && [x, y, w, h]}"}
  - name: Label Studio's JSON
    has: [data, annotations]
    fields:
      photo: data.image
      shown: >-
        annotations[?!was_cancelled] | sort_by(@, &not_null(id, `0`))[-1].result[].value
        .[rectanglelabels, polygonlabels, brushlabels, ellipselabels, keypointlabels, labels, choices][][]
  - {name: LabelMe, has: [image_path, shapes], fields: {shown: "shapes[].label"}}
  - {name: CreateML, has: [image, annotations], fields: {shown: annotations}}
  - name: BDD100K
    has: [name, labels]
    when: labels[0].category
    fields: {photo: name, shown: "labels[].{name: category, corners: box2d.[x1, y1, x2, y2]}"}
  - name: a table, the hub's metadata, or a map from image to objects
    has: []
    fields:
      photo: not_null(file_name, filename, image_path, image_name, image_file, image.path, image, file, path)
      shown: not_null(objects, gt_objects, labels, classes, categories, object, label, class)

# Where a data set's folder keeps such files, in order of preference.
files:
  - metadata.*
  - "*/metadata.*"
  - data/*/metadata.*
  - _annotations.csv
  - "*/_annotations.csv"
