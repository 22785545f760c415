// What the API answers; /openapi.json has the details.

interface Named {
  id: number;
  content: string;
  time?: number | null;
}

interface Upload {
  upload: string;
  size: number[];
}

interface Hit extends Named {
  path: string;
  labels: string[];
  size: number[];
  bytes: number;
  score: number;
  shares: Record<string, number>;
  match: { inliers: number; corners: number[][] } | null;
  taken: string | null;
  modified: string;
}

interface LabelChange {
  picture: Named;
  add?: string[];
  remove?: string[];
}

interface Page<Picture> {
  pictures: Picture[];
  isLast: boolean;
  about?: object | null; // Whatever else a view shows of the set.
}
