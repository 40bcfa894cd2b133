// The response types mirror schemas.py.

type ViewName = "text" | "images" | "documents";
type Language = { code: string; name: string };
type SourceLanguage = Language & { targets: string[] };
type Segment = { location: string; source: string; translation: string };

interface Capabilities {
  model: string;
  keyRequired: boolean;
  captionLanguages: Language[];
  captionStyles: string[];
  rightToLeftLanguages: string[];
  documentSuffixes: string[];
  binaryDocumentSuffixes: string[];
  mediaSuffixes: string[];
  doubtful: number;
  maxChars: number;
  maxUploadBytes: number;
  maxDocumentBytes: number;
}

interface Translation {
  requestKey: string;
  text: string;
  target: string;
  confidence: number;
  alternatives: string[];
  detectedLanguage?: string;
}

interface Caption {
  text: string;
  lang: string;
  confidence?: number; // undefined after the user has edited `text`
}

interface SelectedFile {
  file: File;
  path: string; // relative to the parent of a selected directory
}

interface ImageItem extends SelectedFile {
  previewUrl: string;
  captions: Map<string, Caption>; // by style and language; never discarded
  visibleKeys: string[];
  error: string;
  controller?: AbortController;
}

interface DocumentOutput {
  target: string;
  status: "queued" | "running" | "done" | "failed" | "cancelled";
  error: string;
  progressId?: string;
  controller?: AbortController;
  result?: { url: string; confidence: number; lowConfidenceCount: number; segmentCount: number; segments: Segment[] };
  isSaved?: boolean;
}

interface DocumentItem extends SelectedFile {
  encoding: string;
  error: string;
  table?: { header?: string[]; selected: Set<string>; columns: string[]; isLoading?: boolean };
  outputs: DocumentOutput[];
}

interface Progress {
  downloadedBytes: number;
  totalDownloadBytes: number;
  documents: Record<string, number>;
}
