# Where tools keep their replies. Paths are JMESPath. A record's own keys are in snake case, and nested ones as written.

# Every layout that fits a file applies, and the first to give a field or the reply wins (data/record_layouts.py).
# `instruction`, `gt` and `image_url` are the last of the names under which a prompt, a label and an image are sought.
layouts:
  - name: lmms-eval, which keeps the ids in the document or in each metric's entry
    has: [doc_id]
    fields:
      question_id: "*.question_id | [0]"
      image_id: "*.image_id | [0]"
      category: "*.category | [0]"
      image_source: "*.image_source | [0]"
  - {name: lmms-eval, has: [filtered_resps], reply: filtered_resps}
  - {name: "DASH-B, whose `answer` is what its rule read", has: [img_id, object_name, gt, response], reply: response}
  - name: the batch APIs of OpenAI, vLLM and others in their format
    has: [custom_id, response]
    when: type(response) != 'string'
    reply: response
    drop: [id]
    fields: {question_id: custom_id, id: custom_id}
  - name: Anthropic's batch API
    has: [custom_id, result]
    when: result.type
    reply: result
    fields: {question_id: custom_id, id: custom_id}
  - name: Gemini's batch API, and Vertex AI's
    has: [response]
    when: response.candidates || response.promptFeedback
    reply: response
    fields:
      custom_id: key
      question_id: key
      id: key
      instruction: request.contents[-1]
      image_url: request.contents[].parts[].[fileData.fileUri, file_data.file_uri][] | [?@] | [-1]
  - name: Amazon Bedrock's batch inference
    has: [record_id, model_output]
    reply: model_output
    fields: {custom_id: record_id, question_id: record_id, id: record_id, instruction: "model_input.messages[-1]"}
  - name: EvalScope's reviews
    has: [sample_score]
    reply: sample_score.score.prediction
    fields: {question_id: sample_score.sample_metadata.question_id, category: sample_score.sample_metadata.category}
  - name: EvalScope's predictions, and other logs with the sample's metadata
    has: [metadata]
    fields:
      question_id: metadata.question_id
      category: metadata.category
      gt: metadata.[answer, label] | [?@ != null] | [0]
      image_url: metadata.[image_id, image, image_path, file_name] | [?@ != null] | [0]
  - {name: "ms-swift, whose `labels` is the reference", has: [response, labels, messages], fields: {gt: labels}}
  - {name: a list of images, has: [images], fields: {image_url: images}}
  - name: a chat
    has: [messages]
    fields:
      instruction: messages[?role == 'user'] | [-1]
      image_url: >-
        messages[].content[].[image, image_url.url, image_url, url, path][]
        | [?type(@) == 'string' && !starts_with(@, 'data:')] | [-1]
  - {name: ShareGPT, has: [conversations], fields: {instruction: "conversations[?from == 'human'] | [-1].value"}}
  - {name: a chat completion, has: [choices], when: "choices[0].message || choices[0].finish_reason", reply: choices}
  - name: OpenAI's Responses API
    has: [object, output]
    when: object == 'response'
    reply: output
    fields: {finish_reason: incomplete_details.reason || status}
  - {name: Anthropic's Messages API, has: [role, content, stop_reason], reply: content}
  - {name: Gemini's API, has: [candidates], when: "candidates[0].content", reply: candidates}
  - {name: Ollama's chat API, has: [message, done], reply: message}
  - {name: SGLang, has: [text, meta_info], reply: text, fields: {finish_reason: meta_info.finish_reason.type}}

# The steps from a nested value towards its text: a key that it has, and the path to take. A path that gives `false`
# does not apply, and `null` is a request without a reply. A list of one stands for its element.
objects:
  - [status_code, "status_code == `200` && body"]
  - [status_code, "`null`"]
  - [choices, choices]
  - [candidates, candidates]
  - [incomplete_details, "{finish_reason: incomplete_details.reason || status, output: output}"]
  - [output, output]
  - [outputs, outputs]
  - [body, body]
  - [object, "object == 'error' && `null`"]
  - [message, message]
  - [content, "type(content) == 'array' && {parts: content}"]
  - [content, content]
  - - parts
    - >-
      {
        text: join('', parts[?!thought && !contains(['thinking', 'reasoning'], type) && type(text) == 'string'].text),
        thinking: parts[?thought || reasoningContent || contains(['thinking', 'redacted_thinking', 'reasoning'], type)],
        refusal: parts[?refusal]
      }
  - [text, text]
  - [generated_text, generated_text]
  - [generation, generation]
  - [path, path]  # an image, as the datasets library writes it
  - [promptFeedback, "{text: '', refusal: promptFeedback.blockReason}"]
  - [finishReason, "`null`"]
  - [role, "`null`"]
  - [error, "`null`"]
  - [type, "contains(['canceled', 'expired'], type) && `null`"]
lists:
  - [type, "{parts: [[?type != 'message'], [?type == 'message'].content[]][]}"]
  - [role, "[-1:] | [?role == 'assistant' || role == 'model'] | [0]"]
  - [from, "[-1:] | [?from == 'gpt' || from == 'assistant'] | [0].value"]

# The keys that say why a reply ended, and their values in lower case.
reasons: [finish_reason, finishReason, done_reason, stopReason, stop_reason]
cut_off: [length, max_tokens, max_output_tokens, model_length, model_context_window_exceeded, incomplete]
refused: [content_filter, content_filtered, guardrail_intervened, refusal, safety, image_safety, prohibited_content]
thinking: [thinking, reasoning, reasoning_content]

# The keys under which a JSON file may hold its list of records.
wrappers: [sentences, logs, samples, annotations, results, answers, predictions, data]

# In a tool's folder, the files of each benchmark: lmms-eval's tasks, and VLMEvalKit's data set.
file_names:
  pope: (^|_)samples_pope(_adv|_pop|_random)?$|_POPE$
  mme: (^|_)samples_mme$|_MME$
  chair: (^|_)samples_coco_cap_chair$
  amber: (^|_)samples_amber_g$|_AMBER$
  hallusionbench: (^|_)samples_hallusion_bench_image$|_HallusionBench$
  vqa: (^|_)samples_vqav2_val$
  llava_bench: (^|_)samples_llava_in_the_wild$|_LLaVABench$
  VLMEvalKit's second copy: _auxmatch$
